"""Decide whether the workspace's version may become champion, record the verdict on it, and act on that.

The first version has no champion to be compared with, so it must beat its own wrong-image control.
"""

from dataclasses import replace
from pathlib import Path

from paracap.core import plugins
from paracap.core.errors import ParacapError, TransientError
from paracap.core.files import file_digest, read_json, read_json_lines, value_digest
from paracap.core.progress import note
from paracap.core.settings.schema import GateSettings
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.encoders.cache import FeatureCache
from paracap.evaluation.bundle import require_own_fields
from paracap.evaluation.gate import SHUFFLES, Verdict, compare, run_control, too_few
from paracap.evaluation.reports import METRICS, PREDICTIONS
from paracap.export.models import measuring_checker
from paracap.inference.captioner import Captioner
from paracap.registry import promotion, webhook
from paracap.registry.clones import open_synced
from paracap.registry.training_record import read_seen
from paracap.registry.verdict_file import INHERITED_TAG, write_verdict
from paracap.registry.versions import (
    AGAINST_TAG,
    ATTEMPT_TAG,
    ATTEMPTS_TAG,
    CHAMPION,
    DECIDED_TAG,
    REASON_TAG,
    VERDICT_TAG,
    Registry,
    Version,
)


def run_gate(workspace: Workspace, asked: bool = False) -> bool:
    """Returns False if there was nothing new to decide. The caller holds the workspace's lock."""
    with open_synced(workspace) as registry:
        champion, challenger = promotion.sync_champion(registry), registry.current()
        # An experiment is compared only when a person asks.
        if challenger is None or (challenger.experiment and not asked) or not promotion.history(registry):
            return False
        # The champion is no part of this. Whoever has chosen another since must not be overruled the next night.
        settings, tags = workspace.settings().gate, registry.tags(challenger)
        key, checker = settings_key(workspace, settings), workspace.settings().evaluate.checker
        case = value_digest([file_digest(workspace.photos_file), key | ({"checker": checker} if checker else {})])
        if tags.get(DECIDED_TAG) == case or promotion.PROMOTED_TAG in tags:
            return False
        verdict = _compare(registry, champion, challenger, settings)
        _record(registry, challenger, champion, verdict)
        is_final = verdict.result != "not-comparable"  # The cause of that can be fixed.
        if not is_final and verdict.reason == challenger.reason:
            return False
        _act(registry, challenger, champion, verdict, settings)
        if is_final:
            registry.set_tags(challenger, {DECIDED_TAG: case})
        write_verdict(registry, registry.resolve(str(challenger.version)))
        return True


def settings_key(workspace: Workspace, settings: GateSettings) -> dict[str, object]:
    """With the metric's code. Later settings are left out while at their defaults, so that an older verdict holds."""
    key = settings.model_dump(exclude={"metric", "truth_margin"}) | settings.model_dump(exclude_defaults=True)
    for source in plugins.source_files(workspace.root, [settings.metric]):
        key[source.name] = [file_digest(file) for file in (source, *sorted(source.rglob("*.py"))) if file.is_file()]
    return key


def _compare(registry: Registry, champion: Version | None, challenger: Version, settings: GateSettings) -> Verdict:
    if later := promotion.later_champion(registry):
        how = "Take it with `dvc pull` and `paracap adopt`, or overrule it with `paracap promote`."
        return Verdict("not-comparable", f"Git has brought a later champion, version {later.version}. {how}")
    if champion is None:
        return Verdict("not-comparable", "There is no champion. Choose one with `paracap promote`.")
    workspace, old, new = registry.workspace, read_seen(registry, champion), read_seen(registry, challenger)
    if old is None or new is None:
        unknown = champion if old is None else challenger
        return Verdict("not-comparable", f"Version {unknown.version} does not say which photos it was trained on.")
    data = load_items(workspace.photos_file)
    unseen = (old.trained | old.tuned | new.trained | new.tuned).unseen(data)
    items = [item for item in unseen if item.split != "train"]
    if verdict := too_few(items, settings):
        cause = "The champion was made under paracap 0.1.0's split, and may have seen most of today's test photos."
        return verdict if old.trained.fingerprints else replace(verdict, reason=f"{cause} {verdict.reason}")
    ours = Captioner(registry.fetch_bundle(challenger))  # The registry's copy, since that is what would be served.
    try:
        theirs = Captioner(registry.fetch_bundle(champion))
        theirs.encoder = theirs.encoder.for_comparison(ours.encoder)
        require_own_fields(theirs, data)
    except TransientError:
        raise
    except ParacapError as error:
        return Verdict("not-comparable", f"The champion cannot be run on these photos. {error.cause}")
    if checker := measuring_checker(workspace, workspace.settings()):
        try:
            checker.require_independent(theirs.checker, "The champion")
            checker.require_independent(ours.checker, "The challenger")
        except TransientError:
            raise
        except ParacapError as error:
            return Verdict("not-comparable", f"Truth cannot be compared. {error.cause} {error.hint}")
    added, attempt = set(old.held_out.unseen(items)), _count_attempt(registry, champion, challenger)
    plugins.add_search_path(workspace.root, [settings.metric])
    return compare(theirs, ours, items, added, FeatureCache.of(workspace), settings, attempt, checker)


def _count_attempt(registry: Registry, champion: Version, challenger: Version) -> int:
    """The same pair on the same photos is no new chance, as after a kill or a change to the gate's settings."""
    case = value_digest([champion.version, file_digest(registry.workspace.photos_file)])
    attempt, _, counted = registry.tags(challenger).get(ATTEMPT_TAG, "").partition(" ")
    if counted != case:
        attempt = str(int(registry.tags(champion).get(ATTEMPTS_TAG, 0)) + 1)
        registry.set_tags(champion, {ATTEMPTS_TAG: attempt})
        registry.set_tags(challenger, {ATTEMPT_TAG: f"{attempt} {case}"})
    return int(attempt)


def _record(registry: Registry, challenger: Version, champion: Version | None, verdict: Verdict) -> None:
    tags = dict.fromkeys(key for key in registry.tags(challenger) if key.startswith("gate."))
    tags |= {VERDICT_TAG: verdict.result, REASON_TAG: verdict.reason, AGAINST_TAG: champion and str(champion.version)}
    registry.set_tags(challenger, tags | {f"gate.{key}": f"{value:.6g}" for key, value in verdict.metrics.items()})


def _act(
    registry: Registry, challenger: Version, champion: Version | None, verdict: Verdict, settings: GateSettings
) -> None:
    message = f"The gate's verdict on version {challenger.version}: {verdict.result}. {verdict.reason}"
    note(message)
    present, is_automatic = registry.with_alias(CHAMPION), settings.promote == "auto" and not challenger.experiment
    if verdict.result != "passed":
        event = "refusal"
    elif is_automatic and present and champion and present.version == champion.version:
        promotion.promote(registry, challenger, f"by the gate. {verdict.reason}")
        return
    else:
        event = "waiting"
        message += f" It waits for a person: `paracap promote {challenger.version}`."
    webhook.notify(event, registry.name, message, version=challenger.version, verdict=verdict.result, **verdict.metrics)


def choose_first_champion(registry: Registry, version: Version) -> None:
    """While the model has never had one, the workspace's version becomes champion, or is told why not."""
    # Whoever has taken the champion's alias away did not ask for an untested one in its place.
    if promotion.sync_champion(registry) or promotion.history(registry) or version.experiment:
        return
    # The first in this registry may be a later one of the workspace that this is a clone of.
    if promotion.later_champion(registry) or INHERITED_TAG in registry.tags(version):
        return
    refusals = sum(it.verdict == "refused" and it.version < version.version for it in registry.versions())
    reason = objection(registry.workspace.reports, refusals)
    registry.set_tags(version, {VERDICT_TAG: reason and "refused", REASON_TAG: reason})
    if reason is None:
        registry.set_tags(version, {promotion.FIRST_TAG: "true"})
        promotion.promote(registry, version, "as the first.")
    elif reason != version.reason:
        message = f"Version {version.version} is not made the first champion. {reason} {version.how_to_use}"
        note(message)
        webhook.notify("refusal", registry.name, message, version=version.version, verdict="refused")


def objection(reports: Path, refusals: int = 0) -> str | None:
    """Why this cannot be the first champion. Val and test are pooled, since a small data set has few in either."""
    metrics = read_json(reports / METRICS)
    by_split = {split: read_json_lines(reports / PREDICTIONS / f"{split}.jsonl") for split in metrics}
    rows = [row for split in by_split.values() for row in split]
    if len(rows) < 2:
        return "It was scored on too few photos to show that it looks at them."
    if len({row["paragraph"] for row in rows}) == 1:
        return f"It writes the same text for all {len(rows):,} held-out photos."
    blind = "It is not shown to look at the photo"
    own = sum(len(by_split[split]) * it["cider"] for split, it in metrics.items()) / len(rows)
    wrong = sum(len(by_split[split]) * it["wrong_image"]["cider"] for split, it in metrics.items()) / len(rows)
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
