"""Move the champion alias, and remember where it has been.

MLflow keeps no history of an alias, and people move it in MLflow's UI too. So a tag on the registered model lists the
versions that have had it, and whatever is about to act on the champion first brings that list up to date.
"""

import time
from datetime import UTC, datetime

import regex

from paracap.core.errors import ParacapError
from paracap.core.progress import note
from paracap.inference.manifest import read_manifest, verify_files
from paracap.registry import webhook
from paracap.registry.champion_file import CHAMPION_FILE, SINCE_TAG, TrackedChampion, read_champion, readable_champion
from paracap.registry.versions import CHALLENGER, CHAMPION, Registry, Version

# When a version last became champion. The gate leaves such a version alone, so that it never undoes a rollback.
PROMOTED_TAG = "paracap.promoted"
# On the registered model: the list, and where a rollback is going, from before it moves the alias until it has ended.
HISTORY_TAG, ROLLBACK_TAG = "paracap.champions", "paracap.rolling_back_to"
FIRST_TAG = "paracap.first_champion"  # On that version. A clone's history may begin with a later one.
MAX_HISTORY = 200


def promote(registry: Registry, version: Version, how: str) -> Version | None:
    """Returns the champion that it replaces. `how` ends the sentence "It became champion ..."."""
    previous = sync_champion(registry)
    _end_rollback(registry)
    if previous is None or previous.version != version.version:
        _move_alias(registry, version)
        _record(registry, version, "promotion", how)
    else:
        stamp(registry)  # It is chosen again, over whichever the tracked file names.
    return previous


def adopt(registry: Registry, champions: list[Version], since: int) -> None:
    """Take a clone's history, which ends with its champion, so that no rollback here returns to one that it left."""
    version, ours, theirs = champions[-1], history(registry), [it.version for it in champions]
    merged = [*ours[: ours.index(theirs[0])], *theirs] if theirs[0] in ours else theirs
    _end_rollback(registry)
    _move_alias(registry, version)
    _end_challenge(registry, version)
    _set_history(registry, merged)
    registry.set_model_tag(SINCE_TAG, since)
    if ours[-1:] != [version.version]:
        before = f" It replaces version {ours[-1]}." if ours else ""
        note(message := f"Version {version.version} became champion, as {CHAMPION_FILE} says.{before}")
        event = "rollback" if ours[: len(merged)] == merged else "promotion"
        webhook.notify(event, registry.name, message, version=version.version)


def rollback(registry: Registry) -> Version:
    """Return to the champion before this one. Called again it goes further back, unless the last call was killed."""
    champion = sync_champion(registry)
    if champion and _numbers(registry, ROLLBACK_TAG) == [champion.version]:
        note("The last rollback was interrupted, and is now complete. Another would go further back.")
    elif champion := rollback_target(registry):
        registry.set_model_tag(ROLLBACK_TAG, champion.version)
        _move_alias(registry, champion)
        _record(registry, champion, "rollback", "again, by a rollback.")
    else:
        raise ParacapError(
            f"{registry.name} has no earlier champion to go back to.",
            "Choose a version from `paracap models`, and use `paracap promote VERSION`.",
        )
    _end_rollback(registry)
    return champion


def rollback_target(registry: Registry) -> Version | None:
    others = {version.version: version for version in registry.versions() if CHAMPION not in version.aliases}
    return next((others[number] for number in reversed(history(registry)) if number in others), None)


def sync_champion(registry: Registry) -> Version | None:
    """The champion. If somebody has moved the alias since paracap last looked, that is recorded as a promotion."""
    champion = registry.with_alias(CHAMPION)
    if champion and (earlier := history(registry))[-1:] != [champion.version]:
        if _numbers(registry, ROLLBACK_TAG) == [champion.version]:  # The tag stays, for whoever runs it again.
            _record(registry, champion, "rollback", "again, by a rollback.")
        else:
            _end_rollback(registry)
            _record(registry, champion, "promotion", "in MLflow." if earlier else "as the first.")
    return champion


def history(registry: Registry) -> list[int]:
    """The champions as of the last `sync_champion`, oldest first."""
    return _numbers(registry, HISTORY_TAG)


def chosen_at(registry: Registry) -> int:
    return int(registry.model_tag(SINCE_TAG) or 0)


def other_champion(registry: Registry) -> TrackedChampion | None:
    """The one that the tracked file names, if that is not this registry's."""
    tracked, champion = read_champion(registry.workspace, registry.name), registry.with_alias(CHAMPION)
    return None if tracked and champion and tracked.bundle == champion.bundle else tracked


def later_champion(registry: Registry) -> TrackedChampion | None:
    return other if (other := other_champion(registry)) and other.since > chosen_at(registry) else None


def stamp(registry: Registry) -> int:
    """Record that the champion is chosen now: after every choice that is known here, whatever the clocks say."""
    last = chosen_at(registry)
    if tracked := readable_champion(registry.workspace, registry.name):
        last = max(last, tracked.since)
    registry.set_model_tag(SINCE_TAG, since := max(time.time_ns() // 10**6, last + 1))
    return since


def _numbers(registry: Registry, tag: str) -> list[int]:
    return [int(number) for number in regex.findall("[0-9]+", registry.model_tag(tag) or "")]


def _end_rollback(registry: Registry) -> None:
    if _numbers(registry, ROLLBACK_TAG):
        registry.client.delete_registered_model_tag(registry.name, ROLLBACK_TAG)


def _move_alias(registry: Registry, version: Version) -> None:
    bundle = registry.fetch_bundle(version)
    verify_files(bundle, read_manifest(bundle))
    registry.client.set_registered_model_alias(registry.name, CHAMPION, str(version.version))


def _end_challenge(registry: Registry, version: Version) -> None:
    if CHALLENGER in version.aliases:
        registry.client.delete_registered_model_alias(registry.name, CHALLENGER)


def _set_history(registry: Registry, champions: list[int]) -> None:
    registry.set_model_tag(HISTORY_TAG, " ".join(map(str, champions[-MAX_HISTORY:])))


def _record(registry: Registry, version: Version, event: str, how: str) -> None:
    registry.set_tags(version, {PROMOTED_TAG: datetime.now(UTC).isoformat(timespec="seconds")})
    _end_challenge(registry, version)
    stamp(registry)
    champions = history(registry)
    while event == "rollback" and champions and champions.pop() != version.version:
        continue  # A rollback forgets the champions that came after its target.
    # Last, since `sync_champion` does all this again until the history ends with the champion.
    _set_history(registry, [*champions, version.version])
    webhook.notify(event, registry.name, f"Version {version.version} became champion {how}", version=version.version)
