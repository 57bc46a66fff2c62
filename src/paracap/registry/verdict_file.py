"""reports/verdict.json: which version the tracked reports describe, and whether it is the champion.

It also gives that version its verdict in a clone's registry, which would otherwise decide again.
"""

from pydantic import BaseModel, ValidationError

from paracap.core.errors import ParacapError
from paracap.core.files import write_json
from paracap.registry.champion_file import read_champion
from paracap.registry.mlflow_internals import is_redirected
from paracap.registry.promotion import PROMOTED_TAG, later_champion
from paracap.registry.versions import (
    AGAINST_TAG,
    ATTEMPT_TAG,
    ATTEMPTS_TAG,
    CHAMPION,
    DECIDED_TAG,
    EXPERIMENT_TAG,
    Registry,
    Version,
)

VERDICT_FILE, VERDICT_FORMAT = "verdict.json", 1
# On a version that another registry had judged, and did not have as its champion.
INHERITED_TAG = "paracap.inherited"
CARRIED_TAGS = (DECIDED_TAG, ATTEMPT_TAG, PROMOTED_TAG, EXPERIMENT_TAG)


class TrackedVerdict(BaseModel):
    summary: str
    is_champion: bool
    model: str
    version: int
    bundle: str
    tags: dict[str, str]
    format: int = VERDICT_FORMAT


def read_verdict(registry: Registry) -> TrackedVerdict | None:
    if not (file := registry.workspace.reports / VERDICT_FILE).exists():
        return None
    try:
        verdict = TrackedVerdict.model_validate_json(file.read_bytes())
    except ValidationError:
        raise ParacapError(f"{file} is damaged, or has a merge conflict.", "Restore it with git.") from None
    if verdict.format > VERDICT_FORMAT:
        raise ParacapError(f"{file} was written by a newer paracap.", "Upgrade paracap.")
    return verdict if verdict.model == registry.name else None


def write_verdict(registry: Registry, version: Version) -> None:
    tracked, tags, later = read_verdict(registry), registry.tags(version), later_champion(registry)
    champion = read_champion(registry.workspace, registry.name) or registry.with_alias(CHAMPION)
    if tracked and tracked.bundle == version.bundle and (later or (not champion and INHERITED_TAG in tags)):
        return  # The file knows more than this registry does.
    role, is_champion = "the champion", champion is not None and champion.bundle == version.bundle
    if not is_champion:
        role = "which the gate refused" if version.verdict == "refused" else "which is not in use"
        role += f". The champion is version {champion.version}" if champion else ". There is no champion"
    verdict = TrackedVerdict(
        summary=f"These reports describe version {version.version}, {role}.",
        is_champion=is_champion,
        model=registry.name,
        version=version.version,
        bundle=str(version.bundle),
        tags=verdict_tags(tags),
    )
    if verdict != tracked:
        write_json(registry.workspace.reports / VERDICT_FILE, verdict.model_dump())


def verdict_tags(tags: dict[str, str]) -> dict[str, str]:
    return {key: tags[key] for key in sorted(tags) if key.startswith("gate.") or key in CARRIED_TAGS}


def follow_attempts(registry: Registry) -> None:
    """A clone's challenger is one more chance to pass by luck, and not the first."""
    if is_redirected() or not (tracked := read_verdict(registry)) or not (champion := registry.with_alias(CHAMPION)):
        return
    attempt = int(tracked.tags.get(ATTEMPT_TAG, "0").partition(" ")[0])
    is_its_challenger = tracked.tags.get(AGAINST_TAG) == str(champion.version)
    if is_its_challenger and attempt > int(registry.tags(champion).get(ATTEMPTS_TAG, 0)):
        registry.set_tags(champion, {ATTEMPTS_TAG: str(attempt)})
