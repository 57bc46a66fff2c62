"""Move the champion alias, and remember where it has been.

MLflow keeps no history of an alias, and people move it in MLflow's UI too. So whatever is about to act on the champion
first notices where the alias stands, and a tag on the registered model lists the versions that have had it.
"""

from datetime import UTC, datetime

import regex

from paracap.core.errors import ParacapError
from paracap.core.progress import note
from paracap.inference.manifest import read_manifest, verify_files
from paracap.registry import webhook
from paracap.registry.versions import CHALLENGER, CHAMPION, HISTORY_TAG, Registry, Version

# When a version last became champion. The gate leaves such a version alone, so that it never undoes a rollback.
REIGNED_TAG = "paracap.promoted"
# On the registered model: where a rollback is going, from before it moves the alias until it has ended.
ROLLBACK_TAG = "paracap.rolling_back_to"
LONGEST_HISTORY = 200


def promote(registry: Registry, version: Version, how: str) -> Version | None:
    """Returns the champion that it replaces. `how` ends the sentence "It became champion ..."."""
    earlier = notice_champion(registry)
    _forget_rollback(registry)
    if earlier is None or earlier.version != version.version:
        _move_alias(registry, version)
        _record_promotion(registry, version, how)
    return earlier


def rollback(registry: Registry) -> Version:
    """Return to the champion before this one. Called again, it goes further back, unless the last call was cut off."""
    champion = notice_champion(registry)
    if champion and _is_rollback_target(registry, champion):
        note("The last rollback was cut off, and is now complete. Another would go further back.")
        _forget_rollback(registry)
        return champion
    target = rollback_target(registry)
    if target is None:
        raise ParacapError(
            f"{registry.name} has no earlier champion to go back to.",
            "Choose a version from `paracap models`, and use `paracap promote VERSION`.",
        )
    registry.set_model_tag(ROLLBACK_TAG, str(target.version))
    _move_alias(registry, target)
    _record_rollback(registry, target)
    _forget_rollback(registry)
    return target


def rollback_target(registry: Registry) -> Version | None:
    others = {version.version: version for version in registry.versions() if CHAMPION not in version.aliases}
    return next((others[number] for number in reversed(_history(registry)) if number in others), None)


def notice_champion(registry: Registry) -> Version | None:
    """The champion. If somebody has moved the alias since paracap last looked, that is recorded as a promotion."""
    champion = registry.with_alias(CHAMPION)
    if champion and (history := _history(registry))[-1:] != [champion.version]:
        if _is_rollback_target(registry, champion):
            _record_rollback(registry, champion)  # The tag stays, for whoever gives the command again.
        else:
            _forget_rollback(registry)
            _record_promotion(registry, champion, "in MLflow." if history else "as the first.")
    return champion


def has_had_champion(registry: Registry) -> bool:
    return bool(_history(registry) or registry.with_alias(CHAMPION))


def _is_rollback_target(registry: Registry, version: Version) -> bool:
    return registry.model_tag(ROLLBACK_TAG) == str(version.version)


def _forget_rollback(registry: Registry) -> None:
    if registry.model_tag(ROLLBACK_TAG):
        registry.client.delete_registered_model_tag(registry.name, ROLLBACK_TAG)


def _record_promotion(registry: Registry, version: Version, how: str) -> None:
    _crown(registry, version, [*_history(registry), version.version], "promotion", how)


def _record_rollback(registry: Registry, version: Version) -> None:
    history = _history(registry)
    while history and history[-1] != version.version:
        history.pop()
    _crown(registry, version, history or [version.version], "rollback", "again, by a rollback.")


def _move_alias(registry: Registry, version: Version) -> None:
    bundle = registry.fetch_bundle(version)
    verify_files(bundle, read_manifest(bundle))
    registry.client.set_registered_model_alias(registry.name, CHAMPION, str(version.version))


def _crown(registry: Registry, version: Version, history: list[int], event: str, how: str) -> None:
    registry.set_tags(version, {REIGNED_TAG: datetime.now(UTC).isoformat(timespec="seconds")})
    if CHALLENGER in version.aliases:
        registry.client.delete_registered_model_alias(registry.name, CHALLENGER)
    # Last, since `notice_champion` does all this again until the history ends with the champion.
    registry.set_model_tag(HISTORY_TAG, " ".join(map(str, history[-LONGEST_HISTORY:])))
    webhook.tell(event, registry.name, f"Version {version.version} became champion {how}", version=version.version)


def _history(registry: Registry) -> list[int]:
    """Oldest first."""
    return [int(number) for number in regex.findall("[0-9]+", registry.model_tag(HISTORY_TAG) or "")]
