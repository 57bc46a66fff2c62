"""Put what reviewers made of each version's drafts in its tags, and tell the webhook when they accept fewer."""

import os
import socket
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from filelock import FileLock

from paracap.core.errors import ParacapError
from paracap.core.files import value_digest
from paracap.core.progress import note
from paracap.core.workspace import Workspace
from paracap.data.reviews import ReviewLog
from paracap.registry import promotion, webhook
from paracap.registry.versions import CHAMPION, FALL_TAG, NUMBER_TAG, REVIEWS_PREFIX, Registry, Version, open_registry

if TYPE_CHECKING:
    from paracap.evaluation.acceptance import Outcome

# On the registered model: names the log and the versions as they were when all was last recorded and delivered.
COUNTED_TAG = "paracap.reviews_counted"
SOURCE_TAG = "paracap.reviews_from"  # Names the copy of the workspace whose log gave a version's metrics.
NOTIFIED_TAG = "paracap.fall_told"  # The time of the decision that showed the last fall that the webhook was told of.


def record_reviews(workspace: Workspace, log: ReviewLog) -> None:
    """A failure is only noted, since the decisions are safe in the log. The next call tries again."""
    try:
        if log.file.exists() and log.file.stat().st_size:
            with FileLock(workspace.state / "acceptance.lock"), open_registry(workspace) as registry:
                _record(registry, log)
    except (ParacapError, OSError) as error:
        note(f"The acceptance rates in MLflow are out of date. {error}")


def _record(registry: Registry, log: ReviewLog) -> None:
    versions, stat, has_webhook = registry.versions(), log.file.stat(), bool(os.environ.get(webhook.ADDRESS))
    # The alias may have been moved in MLflow's UI, which the history does not show yet.
    champions = promotion.history(registry) + [it.version for it in versions if CHAMPION in it.aliases]
    known = [[it.version, it.bundle] for it in versions]
    state = value_digest([_workspace_id(registry), stat.st_size, stat.st_mtime_ns, known, champions, has_webhook])
    if not versions or registry.model_tag(COUNTED_TAG) == state:
        return
    from paracap.evaluation.acceptance import outcomes  # Its libraries would slow every `paracap models`.

    by_model = outcomes(log.histories())
    by_version = {it.version: _own_outcomes(registry, it, by_model) for it in versions}
    is_delivered = True
    for version in versions:
        if _record_metrics(registry, version, by_version[version.version]):
            is_delivered &= _record_fall(registry, version, by_version, champions)
    if is_delivered or not has_webhook:
        registry.set_model_tag(COUNTED_TAG, state)


def _own_outcomes(registry: Registry, version: Version, by_model: dict[str, list["Outcome"]]) -> list["Outcome"]:
    named = by_model.get(name := f"{registry.name}/{version.version}", [])
    # A new registry counts from 1 again, while the log goes on.
    own = [it for it in named if it.time >= datetime.fromisoformat(version.created)]
    if len(own) < len(named):
        if registry.tags(version).get(NUMBER_TAG) == str(version.version):
            own = named
        else:
            note(f"Reviews of {name} from before this version was registered are another model's, and are left out.")
    return sorted(own + by_model.get(f"bundle/{version.bundle!s:.12}", []), key=lambda it: it.time)


def _record_metrics(registry: Registry, version: Version, found: list["Outcome"]) -> bool:
    """Returns whether this log speaks for the version. One that lags behind another copy's does not."""
    from paracap.evaluation.acceptance import acceptance_metrics

    if not (found or version.reviews):
        return False
    if len(found) < version.reviews.get("decisions", 0) and registry.tags(version).get(SOURCE_TAG) != _workspace_id(
        registry
    ):
        return False
    values: dict[str, str | None] = dict.fromkeys(version.reviews)
    if found:
        values |= {key: str(round(value, 4)) for key, value in acceptance_metrics(found).items()}
    registry.set_tags(
        version, {SOURCE_TAG: _workspace_id(registry)} | {REVIEWS_PREFIX + key: it for key, it in values.items()}
    )
    return True


def _record_fall(
    registry: Registry, version: Version, by_version: dict[int, list["Outcome"]], champions: list[int]
) -> bool:
    """Returns False if the webhook has still to be told."""
    from paracap.evaluation.rate_changes import changes, since_last_change

    def accepted(number: int) -> list[bool]:
        return [it.accepted for it in by_version.get(number, []) if it.sampled]

    number = version.version
    before = champions[: champions.index(number)] if number in champions else []
    previous = next(filter(accepted, reversed(before)), 0)
    found = list(changes(accepted(number), since_last_change(accepted(previous))))
    if not (found and (change := found[-1]).is_fall):
        registry.set_tags(version, {FALL_TAG: None})
        return True
    against, whose = (previous, f"version {previous}'s") if change.is_against_other else (number, "its earlier ones")
    message = (
        f"Reviewers accepted {change.rate:.0%} of {change.end - change.start} random drafts of version {number},"
        f" against {change.earlier_rate:.0%} of {whose}. Look at their edits, and retrain or roll back."
    )
    registry.set_tags(version, {FALL_TAG: message})

    times = [it.time.astimezone(UTC).isoformat() for it in by_version[number] if it.sampled]
    tags = registry.tags(version)
    is_retired = promotion.PROMOTED_TAG in tags and CHAMPION not in version.aliases
    # An undo or an erasure can move a fall a little. It is a new one only if it begins after the last was shown.
    if is_retired or times[change.start] <= tags.get(NOTIFIED_TAG, ""):
        return True
    details = {"version": number, "rate": change.rate, "earlier_rate": change.earlier_rate, "against": against}
    if is_notified := webhook.notify("acceptance", registry.name, message, **details):
        registry.set_tags(version, {NOTIFIED_TAG: times[change.end - 1]})
    return is_notified


def _workspace_id(registry: Registry) -> str:
    return value_digest([socket.gethostname(), str(registry.workspace.home)])[:16]
