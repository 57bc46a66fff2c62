"""Keep the workspace's own registry, which no clone has, in step with the files that git and DVC carry."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, remove, replacing, replacing_folder, write_json, write_text
from paracap.core.progress import note, working
from paracap.core.workspace import Workspace
from paracap.inference.manifest import bundle_digest
from paracap.registry import promotion
from paracap.registry.artifacts import BUNDLE_TAG, MODELS, TRAINING, Artifact
from paracap.registry.champion_file import (
    CHAMPION_FILE,
    CHAMPION_FOLDER,
    VERSION_FILE,
    TrackedChampion,
    read_champion,
    readable_champion,
    write_champion,
)
from paracap.registry.mlflow_internals import is_redirected
from paracap.registry.pyfunc import PYFUNC_FORMAT, PYFUNC_TAG, save_pyfunc
from paracap.registry.verdict_file import read_verdict, verdict_tags, write_verdict
from paracap.registry.versions import CHAMPION, COPIED_TAG, Registry, Version, is_intact, open_registry
from paracap.reporting.model_card import CARD_FILE

BUNDLE = "bundle"  # In the champion's folder, beside TRAINING and VERSION_FILE.
# On the registered model: the time of the last choice that the tracked file was given. Each is written once, or a visit
# to another branch would put it there too.
PUBLISHED_TAG = "paracap.champion_published"


@contextmanager
def open_synced(workspace: Workspace) -> Iterator[Registry]:
    """The registry, with the tracked champion if it has had none. What the block chooses goes into tracked files."""
    with open_registry(workspace) as registry:
        try:
            adopt_first(registry)
        except (ParacapError, OSError) as error:
            note(str(error))
        yield registry
        publish(registry)


def adopt_first(registry: Registry) -> None:
    if not (promotion.history(registry) or registry.with_alias(CHAMPION)) and promotion.other_champion(registry):
        adopt(registry)


def adopt(registry: Registry) -> Version:
    """Make the champion the one that the tracked file names."""
    workspace, folder = registry.workspace, registry.workspace.home / CHAMPION_FOLDER
    if not (tracked := read_champion(workspace, registry.name)):
        if is_redirected():
            raise ParacapError("A shared MLflow has one champion for every clone.", "Use `paracap promote`.")
        raise ParacapError(f"No {CHAMPION_FILE} names a champion of {registry.name}.", "`git pull` may bring one.")
    with _lock(registry):
        promotion.sync_champion(registry)
        if not folder.exists() or _dvc_hash(workspace, folder) != tracked.md5:
            first = "DVC has recorded another folder in it. Restore it with git. " if tracked.is_altered else ""
            raise ParacapError(
                f"{CHAMPION_FILE} names version {tracked.version} as the champion, and its files are not here.",
                f"{first}Fetch them with `dvc pull`, or choose another with `paracap promote`.",
            )
        with working("Registering the champion"):
            version = _import_version(registry, folder, tracked.version)
        known = {it.bundle: it for it in registry.versions()}
        earlier = [known[bundle] for bundle in read_json(folder / VERSION_FILE)["earlier"] if bundle in known]
        promotion.adopt(registry, [*earlier, version], tracked.since)
        registry.set_model_tag(PUBLISHED_TAG, tracked.since)
    return version


def publish(registry: Registry) -> None:
    """A failure is only noted, since what the files describe has happened. The next command tries again."""
    try:
        if not is_redirected() and (registry.workspace.home / ".dvc").is_dir():
            with _lock(registry):
                _publish_champion(registry)
            tracked, champion = read_champion(registry.workspace, registry.name), registry.with_alias(CHAMPION)
            if (tracked and tracked.bundle) != (champion and champion.bundle):  # As on another branch.
                if tracked and champion:
                    note(tracked.advice())
                return
        # By the file's own bundle: after a `git pull`, the workspace's may not be the one that the reports describe.
        if (verdict := read_verdict(registry)) and (version := registry.with_bundle(verdict.bundle)):
            write_verdict(registry, version)
    except (ParacapError, OSError) as error:
        note(f"The files that tell a clone of the champion are out of date. {error}")


def _publish_champion(registry: Registry) -> None:
    workspace, champion = registry.workspace, promotion.sync_champion(registry)
    tracked, since = readable_champion(workspace, registry.name), promotion.chosen_at(registry)
    if tracked and tracked.is_altered:
        write_champion(workspace, registry.name, tracked)
        note(f"DVC had recorded another folder in {CHAMPION_FILE}. That is undone. `dvc pull` brings the right one.")
    if champion is None:
        if tracked and tracked.since == since:  # Somebody has taken its alias away.
            remove(workspace.home / CHAMPION_FILE)
        return
    if registry.model_tag(PUBLISHED_TAG) == str(since) or (tracked and tracked.since > since):
        return
    bundles = {it.version: it.bundle for it in registry.versions() if it.bundle}
    earlier = [bundles[number] for number in promotion.history(registry)[:-1] if number in bundles]
    registry.fetch_bundle(champion)  # It says why, if the files are gone.
    with replacing_folder(workspace.home / CHAMPION_FOLDER) as temp, working("Giving the champion to DVC"):
        copy = Artifact(workspace, temp.as_uri())
        registry.bundle(champion).copy_to(copy / BUNDLE)
        if (card := temp / BUNDLE / CARD_FILE).exists():  # No link, since the registry's is written again in place.
            write_text(card, card.read_text(encoding="utf-8"))
        if (record := registry.files(champion, TRAINING)).exists():
            record.copy_to(copy / TRAINING)
        stored = {"run_id": champion.run_id, "tags": registry.tags(champion), "earlier": earlier}
        write_json(temp / VERSION_FILE, stored)
        md5 = _dvc_hash(workspace, temp, keep=True)
    since = since or promotion.stamp(registry)  # An earlier release recorded no time.
    write_champion(workspace, registry.name, TrackedChampion(champion.version, str(champion.bundle), since, md5))
    registry.set_model_tag(PUBLISHED_TAG, since)


def _import_version(registry: Registry, folder: Path, number: int) -> Version:
    """It has no run here, as after `mlflow gc`. The code that MLflow runs is written anew, and never pulled."""
    workspace, stored = registry.workspace, read_json(folder / VERSION_FILE)
    digest = bundle_digest(folder / BUNDLE)
    if version := registry.with_bundle(digest):
        if (own := registry.own_bundle(version)) and not is_intact(own, digest):  # `paracap clean` took it.
            with replacing(own) as temp:
                shutil.copytree(folder / BUNDLE, temp)
        registry.set_tags(version, verdict_tags(stored["tags"]))
        return version
    root = Artifact(workspace, (workspace.mlflow_artifacts / "versions" / "pulled").as_uri())
    if (model := root.part(MODELS, digest)).local:  # A deleted version's files, which may share their links.
        remove(model.local)
    with model.uploading() as files:
        save_pyfunc(folder / BUNDLE, files)
    if (folder / TRAINING).exists():
        with root.part(TRAINING, digest).uploading() as files:
            shutil.copytree(folder / TRAINING, files, dirs_exist_ok=True)
    tags = {key: value for key, value in stored["tags"].items() if key != COPIED_TAG}
    tags |= {BUNDLE_TAG: digest, PYFUNC_TAG: PYFUNC_FORMAT}
    return registry.create_version(model, stored["run_id"], tags, number=number)


def _dvc_hash(workspace: Workspace, folder: Path, keep: bool = False) -> str:
    """With `keep`, DVC's cache gets the folder too.

    This reaches into DVC. `dvc add` would lock the repository, so a promotion could fail a run that is under way.
    """
    from dvc.exceptions import DvcException
    from dvc.fs import localfs
    from dvc.repo import Repo
    from dvc_data.hashfile.build import build
    from dvc_data.hashfile.transfer import transfer

    try:
        with Repo(str(workspace.home)) as repo:
            staged, _, built = build(repo.cache.local, str(folder), localfs, "md5", ignore=repo.dvcignore)
            if keep and transfer(staged, repo.cache.local, {built.hash_info}, shallow=False).failed:
                raise ParacapError("DVC could not copy the champion into its cache.", "Check the free space.")
            return str(built.hash_info.value)
    except DvcException as error:
        raise ParacapError(f"DVC stopped: {error}", "`dvc status` shows more.") from None


def _lock(registry: Registry) -> FileLock:
    """Not the workspace's, since people promote and caption during a run."""
    return FileLock(registry.workspace.state / "champion.lock")
