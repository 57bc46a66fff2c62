"""Choose the first champion. It has no rival, so it must beat its own wrong-photo control."""

from pathlib import Path

from paracap.core.files import read_json, read_json_lines
from paracap.core.progress import note
from paracap.evaluation.reports import METRICS, PREDICTIONS
from paracap.evaluation.significance import SHUFFLES, run_control
from paracap.registry import promotion, webhook
from paracap.registry.versions import REASON_TAG, VERDICT_TAG, Registry


def offer_first_champion(registry: Registry) -> None:
    """While the model has never had one, the workspace's version becomes champion, or is told why not."""
    # Whoever has taken the champion's alias away did not ask for an unjudged one in its place.
    if promotion.has_had_champion(registry):
        return
    version = registry.holding(registry.workspace.bundle)
    if version is None or version.experiment:
        return
    refusals = sum(it.verdict == "refused" and it.version < version.version for it in registry.versions())
    if (reason := objection(registry.workspace.reports, refusals)) is None:
        for key in registry.tags(version).keys() & {VERDICT_TAG, REASON_TAG}:  # From its scores on earlier data.
            registry.client.delete_model_version_tag(registry.name, str(version.version), key)
        promotion.promote(registry, version, "as the first.")
    elif reason != version.reason:
        registry.set_tags(version, {VERDICT_TAG: "refused", REASON_TAG: reason})
        said = f"Version {version.version} is not made the first champion. {reason} {version.way_to_use}"
        note(said)
        webhook.tell("refusal", registry.name, said, version=version.version, verdict="refused")


def objection(reports: Path, refusals: int = 0) -> str | None:
    """Val and test are pooled, since a small data set has few photos in either."""
    metrics = read_json(reports / METRICS)
    by_split = {split: read_json_lines(reports / PREDICTIONS / f"{split}.jsonl") for split in metrics}
    rows = [row for split in by_split.values() for row in split]
    if len(rows) < 2:
        return "It was scored on too few photos to show that it looks at them."
    if len({row["paragraph"] for row in rows}) == 1:
        return f"It writes the same text for all {len(rows):,} held-out photos."
    blind = "It is not shown to look at the photo"
    own, wrong = (
        sum(len(by_split[split]) * pick(scores)["cider"] for split, scores in metrics.items()) / len(rows)
        for pick in (lambda scores: scores, lambda scores: scores["wrong_image"])
    )
    if own <= wrong:
        return f"{blind}: over {len(rows):,} held-out photos its CIDEr is {own:.1f}, and {wrong:.1f} on the wrong ones."
    control = run_control([row["paragraph"] for row in rows], [row["references"] for row in rows], refusals)
    if not control.is_passed:
        return (
            f"{blind}: on {control.photos:,} held-out photos its CIDEr is {control.score:.1f}, against a mean of"
            f" {control.wrong_score:.1f} in {SHUFFLES} shuffles onto the wrong ones. It beats {control.beaten}"
            f" of those, and must beat {control.needed}."
        )
    return None
