"""Put the workspace's newest version before the gate, record the verdict on it, and act on that."""

from dataclasses import replace

from paracap.core import plugins
from paracap.core.errors import ParacapError, TransientError
from paracap.core.files import file_digest, value_digest
from paracap.core.progress import note
from paracap.core.settings.schema import GateSettings
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.encoders.cache import FeatureCache
from paracap.evaluation.gate import Verdict, compare, too_few
from paracap.inference.captioner import Captioner
from paracap.pipeline import journal
from paracap.registry import promotion, webhook
from paracap.registry.client import connect
from paracap.registry.training_record import read_exposure
from paracap.registry.versions import AGAINST_TAG, CHAMPION, REASON_TAG, VERDICT_TAG, Registry, Version

# Names the photos and the settings that a version was judged under. It is written once the verdict has been acted on.
SETTLED_TAG = "paracap.judged"
# On a champion: how many challengers have been compared with it. On a challenger: its number, and what that was for.
ATTEMPTS_TAG, ATTEMPT_TAG = "paracap.attempts", "paracap.attempt"


def run_gate(workspace: Workspace, asked: bool = False) -> bool:
    """Returns False if there was nothing to judge. The caller holds the workspace's lock."""
    with journal.recording(workspace, "gate"), connect(workspace) as client:
        registry, settings = Registry(client, workspace), workspace.settings().gate
        promotion.notice_champion(registry)
        challenger, champion = registry.holding(workspace.bundle), registry.with_alias(CHAMPION)
        if challenger is None:
            return False
        # An experiment is judged only when a person asks, and a first version has only its control to beat.
        if (challenger.experiment and not asked) or not promotion.has_had_champion(registry):
            return False
        # The champion is no part of this. Whoever has chosen another since must not be overruled the next night.
        case = value_digest([file_digest(workspace.photos_file), _settings_key(workspace, settings)])
        tags = registry.tags(challenger)
        if tags.get(SETTLED_TAG) == case or promotion.REIGNED_TAG in tags:
            return False
        if champion is None:
            verdict = Verdict("not-comparable", "There is no champion. Choose one with `paracap promote`.")
        else:
            verdict = _judge(registry, champion, challenger, settings)
        _record(registry, challenger, champion, verdict)
        if verdict.result != "not-comparable":
            _act(registry, challenger, champion, verdict, settings)
            registry.set_tags(challenger, {SETTLED_TAG: case})
        elif verdict.reason != challenger.reason:  # Its cause can be mended, so it is never settled.
            _act(registry, challenger, champion, verdict, settings)
        else:
            return False
        return True


def _settings_key(workspace: Workspace, settings: GateSettings) -> dict[str, object]:
    """With the metric's code. The default metric is left out, so that a verdict from before it was a setting holds."""
    key = settings.model_dump(exclude={"metric"} if settings.metric == "cider" else None)
    for source in plugins.source_files(workspace.root, [settings.metric]):
        key[source.name] = [file_digest(file) for file in (source, *sorted(source.rglob("*.py"))) if file.is_file()]
    return key


def _judge(registry: Registry, champion: Version, challenger: Version, settings: GateSettings) -> Verdict:
    workspace = registry.workspace
    old, new = read_exposure(registry, champion), read_exposure(registry, challenger)
    if old is None or new is None:
        unknown = champion if old is None else challenger
        return Verdict("not-comparable", f"Version {unknown.version} does not say which photos it was trained on.")
    everything = load_items(workspace.photos_file)
    unseen = (old.trained | old.tuned | new.trained | new.tuned).unseen(everything)
    photos = [item for item in unseen if item.split != "train"]
    if verdict := too_few(photos, settings):
        if not old.trained.fingerprints:
            cause = "The champion was made under paracap 0.1.0's split, and may have seen most of today's test photos."
            return replace(verdict, reason=f"{cause} {verdict.reason}")
        return verdict
    # The registry's copy of each, since that is what would be served.
    ours = Captioner(registry.fetch_bundle(challenger))
    try:
        theirs = load_rival(registry, champion, ours)
    except TransientError:
        raise
    except ParacapError as error:
        return Verdict("not-comparable", f"The champion cannot be run on these photos. {error.cause}")
    cache = FeatureCache.of(workspace)
    added = set(old.held_out.unseen(photos))
    plugins.add_search_path(workspace.root, [settings.metric])
    return compare(theirs, ours, photos, added, cache, settings, _count_attempt(registry, champion, challenger))


def _count_attempt(registry: Registry, champion: Version, challenger: Version) -> int:
    """The same pair on the same photos is no new chance, as after a kill or a change to the gate's settings."""
    case = value_digest([champion.version, file_digest(registry.workspace.photos_file)])
    attempt, _, counted = registry.tags(challenger).get(ATTEMPT_TAG, "").partition(" ")
    if counted != case:
        attempt = str(int(registry.tags(champion).get(ATTEMPTS_TAG, 0)) + 1)
        registry.set_tags(champion, {ATTEMPTS_TAG: attempt})
        registry.set_tags(challenger, {ATTEMPT_TAG: f"{attempt} {case}"})
    return int(attempt)


def load_rival(registry: Registry, champion: Version, challenger: Captioner) -> Captioner:
    rival = Captioner(registry.fetch_bundle(champion))
    rival.prepare_comparison(challenger)
    return rival


def _record(registry: Registry, challenger: Version, champion: Version | None, verdict: Verdict) -> None:
    tags = {VERDICT_TAG: verdict.result, REASON_TAG: verdict.reason}
    tags |= {AGAINST_TAG: str(champion.version)} if champion else {}
    tags |= {f"gate.{key}": f"{value:.6g}" for key, value in verdict.metrics.items()}
    for stale in registry.tags(challenger).keys() - tags.keys():
        if stale.startswith("gate."):
            registry.client.delete_model_version_tag(registry.name, str(challenger.version), stale)
    registry.set_tags(challenger, tags)


def _act(
    registry: Registry, challenger: Version, champion: Version | None, verdict: Verdict, settings: GateSettings
) -> None:
    said = f"The gate's verdict on version {challenger.version}: {verdict.result}. {verdict.reason}"
    note(said)
    present, is_automatic = registry.with_alias(CHAMPION), settings.promote == "auto" and not challenger.experiment
    if verdict.result != "passed":
        event = "refusal"
    elif is_automatic and present and champion and present.version == champion.version:
        promotion.promote(registry, challenger, f"by the gate. {verdict.reason}")
        return
    else:
        event = "waiting"
        said += f" It waits for a person: `paracap promote {challenger.version}`."
    webhook.tell(event, registry.name, said, version=challenger.version, verdict=verdict.result, **verdict.metrics)
