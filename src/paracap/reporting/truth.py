"""What a reader must be told beside the scores, in the run's summary, the report and the model card."""

from collections.abc import Mapping
from typing import Any

from paracap.metrics.names import CONTROLS, format_score

COMPARED_WITH_UNTUNED = {"truth": "truth", "coverage": "coverage", "words": "words", "cider": "CIDEr"}


def score_notes(scores: Mapping[str, Any], details: Mapping[str, Any]) -> list[str]:
    """From one split's part of metrics.json and of details.json."""
    notes, models = [], {metric: name.partition("@")[0] for metric, name in details.get("models", {}).items()}
    if scores.get("truth") is not None:
        people = scores["references"]
        notes.append(
            f"Truth is a sentence's mean support, by {models['truth']}. People's own texts score"
            f" {format_score('truth', people['truth'], details['references_intervals']['truth'])}"
            f" at {people['words']:.0f} words."
        )
    elif "truth" in scores:
        notes.append("Truth was not measured: the checker reads English only.")
    if scores.get("clipscore") is not None:
        notes.append(f"CLIPScore is by {models['clipscore']}, and compares with no other model's.")
    return notes + untuned_notes(details) + _field_notes(scores, details)


def _field_notes(scores: Mapping[str, Any], details: Mapping[str, Any]) -> list[str]:
    if "contradicted" not in scores:
        return []

    def share(name: str) -> str:
        own = format_score(name, scores[name], details["intervals"][name])
        return f"{own}, people {format_score(name, scores['references'][name])}"

    kept = f"Of 100 paragraphs, these contradict a field: {share('contradicted')}."
    if scores.get("names_brand") == 0:
        kept += f" None names a brand, where {scores['references']['names_brand']:.1f} of people's do."
    elif "names_brand" in scores:
        kept += f" These name a brand: {share('names_brand')}."
        kept += f" Of 100 brands named, these are the item's own: {share('own_brand')}."
    kept += " Decoding holds the rule that counts them, so what it misses is not counted."
    leads = (
        f"{CONTROLS[name]} {format_score('cider', it['lead']['cider'][0], it['lead']['cider'][1], '+')}"
        for name, it in details["controls"].items()
    )
    return [kept, f"Lead in CIDEr over {', '.join(leads)}."] if details["controls"] else [kept]


def untuned_notes(details: Mapping[str, Any], where: str = "") -> list[str]:
    """What tuning gained, if this split's part of details.json says."""
    gains = details.get("over_untuned", {})
    shown = [(name, words) for name, words in COMPARED_WITH_UNTUNED.items() if name in gains]
    listed = ", ".join(f"{words} {format_score(name, gains[name][0], gains[name][1], '+')}" for name, words in shown)
    return [f"Over the untuned model: {listed}{where}."] if listed else []
