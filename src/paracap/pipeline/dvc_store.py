"""The files that DVC keeps by their hash, in its cache and on its remote.

This reaches into DVC. Its public commands find data only through a commit, which a version need not have.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from paracap.core.errors import ParacapError
from paracap.core.files import read_json
from paracap.core.progress import note
from paracap.core.settings.params import read_yaml
from paracap.core.workspace import Workspace
from paracap.data.reviews.entries import is_log_with
from paracap.pipeline.dvc_repo import repository
from paracap.registry.champion_file import VERSION_FILE
from paracap.registry.lock_file import output_hashes, read_stages

FOLDER = ".dir"  # Ends the hash of a folder, whose object lists its files.


def present_hash(workspace: Workspace, path: Path) -> str | None:
    """As dvc.lock would record that file or folder now."""
    from dvc.fs import localfs
    from dvc_data.hashfile.build import build

    if not path.exists():
        return None
    with repository(workspace) as repo:
        *_, built = build(repo.cache.local, str(path), localfs, "md5", ignore=repo.dvcignore, dry_run=True)
        return built.hash_info.value


def stored_files(workspace: Workspace, md5: str) -> dict[str, Path] | None:
    """Each file of what has this hash, by its path inside that, and where the cache has it. None if DVC lacks any."""
    try:
        with repository(workspace) as repo:
            if _pull(repo, {md5}):
                members = _members(repo, md5) if md5.endswith(FOLDER) else {"": md5}
                if _pull(repo, set(members.values())):
                    return {name: _file(repo, member) for name, member in members.items()}
    except ParacapError as error:
        note(f"DVC could not be asked for its copy of an input. {error.cause}")
    return None


def copy_remotes(workspace: Workspace, target: Workspace) -> None:
    """Through DVC, which corrects the address of a remote that is a relative path."""
    from dvc.config import Config

    ours, theirs = (Config(str(it.root / ".dvc")) for it in (workspace, target))
    for level in ("repo", "local"):
        found = ours.read(level)
        if found.get("remote") or found.get("core", {}).get("remote"):
            with theirs.edit(level, validate=False) as config:
                config["remote"] = found.get("remote", {})
                config["core"].update({key: value for key, value in found["core"].items() if key == "remote"})


@contextmanager
def unused_outputs(workspace: Workspace, ours: set[str], wanted: set[str]) -> Iterator[list[Path]]:
    """The cached outputs of paracap's stages that nothing uses. DVC stays locked meanwhile.

    `dvc gc` would also take an earlier state of the user's data, of which the cache may hold the only copy. `ours` are
    outputs that DVC may not know for such, since they were pulled. `wanted` are kept.
    """
    with repository(workspace) as repo, repo.lock:
        ours = ours | _outputs_in_run_cache(repo)
        in_git = not repo.config["core"].get("no_scm")
        used = repo.used_objs(all_branches=in_git, all_tags=in_git, all_experiments=in_git, force=True)
        folders = {md5 for md5 in repo.cache.local.all() if md5.endswith(FOLDER)}
        ours |= {md5 for md5 in folders - ours if VERSION_FILE in _members(repo, md5)}  # Champions' folders.
        wanted = wanted | (folders - ours) | {it.value for each in used.values() for it in each}
        unused = _with_members(repo, ours) - _with_members(repo, wanted)
        # A folder's list goes before its files, since DVC takes the list as a promise of them.
        files = (_file(repo, md5) for md5 in sorted(unused, key=lambda md5: not md5.endswith(FOLDER)))
        yield [file for file in files if file.exists()]


def drop_copies(workspace: Workspace, digest: str, photos: set[str], texts: set[bytes]) -> None:
    """Delete from the cache each log of reviews with this photo's digest, our outputs with these texts, and the photos.

    A photo stays if the user's own data has it too.
    """
    with repository(workspace) as repo, repo.lock:
        cached = set(repo.cache.local.all())
        folders = {md5: _members(repo, md5) for md5 in cached if md5.endswith(FOLDER)}
        ours = _outputs_in_run_cache(repo) | output_hashes(read_stages(workspace.dvc_lock).values())
        tables = {md5 for it in ours & folders.keys() for name, md5 in folders[it].items() if name.endswith(".jsonl")}
        members = {member for folder in folders.values() for member in folder.items()}
        others = {md5 for name, md5 in members if name not in photos}
        doomed = {md5 for name, md5 in members if name in photos} - others
        doomed |= {md5 for md5 in tables & cached if any(map(_file(repo, md5).read_bytes().__contains__, texts))}
        doomed |= {md5 for md5 in cached - folders.keys() - others if is_log_with(_file(repo, md5), digest)}
        # A folder's list goes before its files, since DVC takes the list as a promise of them.
        for md5 in [*(it for it in folders if not doomed.isdisjoint(folders[it].values())), *doomed]:
            _file(repo, md5).unlink(missing_ok=True)


def why_cache_is_left(workspace: Workspace) -> str | None:
    """The reason, if others may be using files in the cache that this workspace cannot know of."""
    dvc = workspace.root / ".dvc"
    with repository(workspace) as repo:
        cache = Path(repo.cache.local.path).resolve()
    if cache != dvc / "cache" / "files" / "md5":
        return "it lies elsewhere, and may be shared"
    return "`dvc exp` is using it" if any(dvc.glob("tmp/exps/*/*/dvc.yaml")) else None


def _outputs_in_run_cache(repo: Any) -> set[str]:
    runs = (read_yaml(file) for file in Path(repo.stage_cache.cache_dir).glob("*/*/[!.]*"))
    return output_hashes(run for run in runs if str(run.get("cmd")).startswith("paracap stage"))


def _pull(repo: Any, hashes: set[str]) -> bool:
    """Returns whether the cache then has them all."""
    from dvc_data.hashfile.hash_info import HashInfo

    if (missing := hashes.difference(repo.cache.local.oids_exist(hashes))) and repo.config["core"].get("remote"):
        repo.cloud.pull([HashInfo("md5", md5) for md5 in missing])
    return missing.issubset(repo.cache.local.oids_exist(missing))


def _file(repo: Any, md5: str) -> Path:
    return Path(repo.cache.local.oid_to_path(md5))


def _members(repo: Any, md5: str) -> dict[str, str]:
    try:
        return {entry["relpath"]: entry["md5"] for entry in read_json(_file(repo, md5))}
    except (ValueError, KeyError, TypeError):
        raise ParacapError(f"{_file(repo, md5)} in DVC's cache is damaged.", "Delete it, and try again.") from None


def _with_members(repo: Any, hashes: set[str]) -> set[str]:
    folders = [md5 for md5 in hashes if md5.endswith(FOLDER) and _file(repo, md5).exists()]
    return hashes | {member for md5 in folders for member in _members(repo, md5).values()}
