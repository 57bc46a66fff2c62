"""Let the versions on this disk share one copy of their encoder, which is most of a bundle.

They are hard links, so each version is still a whole folder that can be copied or deleted by itself. Nothing writes
into a registered file, and a bundle's checksums would show it if something did.
"""

from contextlib import suppress
from pathlib import Path

from paracap.core.errors import ParacapError
from paracap.core.files import file_digest, replacing
from paracap.inference.manifest import read_manifest
from paracap.registry.versions import Registry, Version

LEAST_BYTES = 1_000_000


def own_bundle(registry: Registry, version: Version) -> Path | None:
    """Where the version's bundle is or was, if that is among this workspace's own MLflow files."""
    folder = registry.local_bundle(version)
    is_own = folder and folder.is_relative_to(registry.workspace.mlflow_artifacts)
    return folder if is_own else None


def share_files(registry: Registry) -> None:
    """Link the large files of the workspace's version to those of the champion or the version before it."""
    versions, new = registry.versions(), registry.holding(registry.workspace.bundle)
    if new is None or (bundle := own_bundle(registry, new)) is None:
        return
    others = [it for it in reversed(versions) if it != new]
    for version in [*others[:1], *(it for it in others[1:] if it.aliases)]:
        if earlier := own_bundle(registry, version):
            # Its files may have been cleaned away, or the disk may have no hard links. A copy does as well.
            with suppress(ParacapError, OSError):
                _link_equal_files(earlier, bundle)


def _link_equal_files(earlier: Path, bundle: Path) -> None:
    for name, digest in read_manifest(bundle).files.items() & read_manifest(earlier).files.items():
        ours, theirs = bundle / name, earlier / name
        if ours.stat().st_nlink == 1 and ours.stat().st_size >= LEAST_BYTES and file_digest(theirs) == digest:
            with replacing(ours) as draft:
                draft.hardlink_to(theirs)
