"""The files that the evaluate stage leaves in reports/."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from paracap.core.files import write_json, write_json_lines
from paracap.core.items import Item, Split, in_split
from paracap.data.dataset import training_texts
from paracap.data.demo.scenes import Scene
from paracap.data.demo.wording import judge as judge_facts
from paracap.encoders.cache import FeatureCache
from paracap.evaluation.bundle import Evaluation, evaluate_bundle, misplace
from paracap.evaluation.retrieval import Judge, ask_judges
from paracap.inference.captioner import Captioner
from paracap.metrics.claims import count_unsupported, find_names, listed, unsupported
from paracap.metrics.scorer import NGRAM_METRICS
from paracap.metrics.style import describe

METRICS = "metrics.json"
DETAILS = "details.json"
CONTROL_PLOT = "control.json"
PREDICTIONS = "predictions"

SCORED_SPLITS: tuple[Split, ...] = ("val", "test")


def write_reports(
    folder: Path,
    bundle: Captioner,
    photos: Sequence[Item],
    cache: FeatureCache,
    truth: Mapping[str, Scene] | None,
    judges: Sequence[Judge] = (),
) -> list[str]:
    """Score val and test, and return any warnings. `truth` is what each scene holds, when the data is the demo."""
    metrics: dict[str, Any] = {}
    details: dict[str, Any] = {}
    warnings: list[str] = []
    names = find_names(text for item in photos for text in item.references)
    for split in SCORED_SPLITS:
        scored = in_split(photos, split)
        if len(scored) < 2:
            warnings.append(f"The {split} split has fewer than 2 photos, so it was not scored.")
            continue
        result = evaluate_bundle(bundle, scored, cache)
        metrics[split] = _headline(result, [truth[item.photo.image] for item in scored] if truth else None)
        details[split] = _details(result, scored, training_texts(photos))
        # The data decides, but a pretrained policy can write names that the data has never had.
        known = find_names(result.paragraphs) | names
        claims = [unsupported(text, it.references, known) for text, it in zip(result.paragraphs, scored, strict=True)]
        details[split]["unsupported"] = count_unsupported(claims)
        if judges:
            details[split]["retrieval"], said = ask_judges(judges, scored, result.paragraphs, bundle.encoder.info.name)
            warnings += said
        if split == "val":
            details[split]["searches"] = _compare_searches(bundle, scored, cache, result)
        warnings += result.scores.warnings
        write_json_lines(
            folder / PREDICTIONS / f"{split}.jsonl", _predictions(result, scored, list(map(listed, claims)))
        )
    write_json(folder / METRICS, metrics)
    write_json(folder / DETAILS, details)
    write_json(folder / CONTROL_PLOT, _control_bars(metrics))
    return list(dict.fromkeys(warnings))


def _headline(result: Evaluation, scenes: list[Scene] | None) -> dict[str, Any]:
    own, wrong = dict(result.scores.overall), dict(result.wrong_image.overall)
    if scenes:
        for scores, paragraphs in ((own, result.paragraphs), (wrong, misplace(result.paragraphs))):
            scores |= {f"facts_{name}": 100 * share for name, share in judge_facts(paragraphs, scenes).items()}
    return own | {"wrong_image": wrong}


def _details(result: Evaluation, scored: Sequence[Item], training: Sequence[str]) -> dict[str, Any]:
    return {
        "photos": len(scored),
        "signature": result.scores.signature,
        "intervals": result.scores.intervals(),
        "style": describe(result.paragraphs, training),
        "references_style": describe([item.references[0] for item in scored], training),
    }


def _predictions(result: Evaluation, scored: Sequence[Item], claims: Sequence[list[str]]) -> list[dict[str, Any]]:
    ciders = result.scores.per_image["cider"]
    return [
        {
            "image": item.photo.image,
            "paragraph": paragraph,
            "references": item.references,
            "cider": float(cider),
            "unsupported": own,
        }
        for item, paragraph, cider, own in zip(scored, result.paragraphs, ciders, claims, strict=True)
    ]


def _compare_searches(
    bundle: Captioner, photos: Sequence[Item], cache: FeatureCache, shipped: Evaluation
) -> dict[str, Any]:
    """The bundle's search beside the other kind. Only ever on val, which is where a choice between them belongs."""
    decode = bundle.manifest.decode
    other = decode.model_copy(update={"beam": 2 if decode.beam == 1 else 1})
    results = {decode.beam: shipped, other.beam: evaluate_bundle(bundle, photos, cache, other, NGRAM_METRICS)}
    return {
        "greedy" if beam == 1 else f"beam_{beam}": {name: result.scores.overall[name] for name in NGRAM_METRICS}
        for beam, result in sorted(results.items())
    }


def _control_bars(metrics: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [
        {"scored_on": f"{split}, {photo}", "cider": scores["cider"]}
        for split, own in metrics.items()
        for photo, scores in (("own photo", own), ("wrong photo", own["wrong_image"]))
    ]
