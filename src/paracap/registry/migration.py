"""Copy the files of older versions out of their runs, where `mlflow gc` could delete them. The runs keep theirs."""

import os
import shutil

from paracap.core.files import replacing, scratch_folder
from paracap.core.progress import working
from paracap.registry.client import is_embedded
from paracap.registry.promotion import rollback_target
from paracap.registry.relocation import repoint
from paracap.registry.version_files import COPIED_TAG, PARTS, beside_run, has_file, local_folder, part_path
from paracap.registry.versions import Registry, Version


def migrate_versions(registry: Registry, everything: bool = False) -> list[Version]:
    """Returns those that it copied. The caller holds the workspace's lock.

    On a disk the copies are hard links, and cost nothing. On a server each is a download and an upload, so without
    `everything` only the versions with an alias, and the one that a rollback would return to, are copied there.
    """
    earlier, copied = rollback_target(registry), []
    for version in registry.versions():
        if not (version.run_id and version.bundle and version.is_in_run):
            continue
        old = registry.root(version)
        new, is_needed = beside_run(old, version.run_id), everything or version.aliases or version == earlier
        if not ((is_needed or local_folder(old)) and _copy_parts(registry, version.bundle, old, new)):
            continue
        if is_embedded() and local_folder(old):  # So that MLflow's own `load_model` finds the copy too.
            model = part_path("models", version.bundle)
            repoint(registry.workspace.mlflow_database, f"{old}/{model}", f"{new}/{model}")
        else:
            registry.set_tags(version, {COPIED_TAG: "true"})
        copied.append(version)
    return copied


def _copy_parts(registry: Registry, digest: str, old: str, new: str) -> bool:
    """Returns False if none is within reach."""
    source = registry.store(old)
    paths = [path for part in PARTS if has_file(source, path := part_path(part, digest))]
    for path in paths:
        if (here := local_folder(old)) and (there := local_folder(new)):
            with replacing(there / path) as draft:
                shutil.copytree(here / path, draft, copy_function=_link)
        else:
            with scratch_folder(registry.workspace.state) as scratch, working("Copying a version out of its run"):
                registry.store(new).log_artifacts(source.download_artifacts(path, str(scratch)), path)
    return bool(paths)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # The disk has no hard links.
        shutil.copyfile(source, target)
