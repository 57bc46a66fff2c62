"""Clear away what a process leaves when it is killed, or runs out of disk. The caller holds the workspace's lock."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from paracap.core.files import draft_owner, read_json, remove, write_text
from paracap.core.processes import is_alive
from paracap.core.progress import note
from paracap.core.workspace import Workspace


def sweep_drafts(workspace: Workspace) -> None:
    """Other commands write here without the lock, so a draft goes only if its process has."""
    paths = list(workspace.root.iterdir())
    downloads = workspace.fetched_photos, workspace.root / "data" / "stanford"
    for top in (workspace.model.parent, workspace.reports, workspace.state, *downloads):
        for folder, folders, files in os.walk(top):
            paths += [Path(folder, name) for name in (*folders, *files) if name.startswith(".")]
    for path in paths:
        if (owner := draft_owner(path)) and not is_alive(owner):
            remove(path)


def mend_dvc(workspace: Workspace, repo: Any) -> None:
    """DVC rewrites its own files in place, and cannot read one that it was stopped in the middle of."""
    with repo.lock:
        _sweep_cache(workspace.root / ".dvc")
        _release_paths(Path(repo.tmp_dir) / "rwlock")
        _restore_lock_file(workspace, repo)


def keep_lock_file(workspace: Workspace) -> None:
    """Call it before DVC writes dvc.lock."""
    with suppress(FileNotFoundError):
        write_text(_kept_lock_file(workspace), _lock_file(workspace).read_text(encoding="utf-8"))


def _sweep_cache(dvc: Path) -> None:
    """Half a copy of the features may be gigabytes. A cache elsewhere may be shared, and is left alone."""
    # An experiment in a temporary copy writes to this cache without this repository's lock.
    if not any(dvc.glob("tmp/exps/*/*/dvc.yaml")):
        for path in dvc.glob("cache/files/*/*/.*.tmp"):
            remove(path)


def _release_paths(file: Path) -> None:
    """DVC forgets a dead process's claims by itself, but not once another process has that number."""
    if not file.exists():
        return
    with suppress(ValueError):
        claims = read_json(file)
        holders = [*claims.get("write", {}).values(), *(it for each in claims.get("read", {}).values() for it in each)]
        if any(is_alive(holder["pid"], since=file.stat().st_mtime) for holder in holders):
            return
    file.unlink()


def _restore_lock_file(workspace: Workspace, repo: Any) -> None:
    from dvc.dvcfile import Lockfile
    from dvc.exceptions import DvcException

    file, kept = _lock_file(workspace), _kept_lock_file(workspace)
    # What git left half merged is the user's to settle.
    if not file.exists() or b"<<<<<<<" in file.read_bytes():
        return
    with suppress(DvcException):
        if Lockfile(repo, str(file)).load():
            return
    note("dvc.lock was cut short, so DVC goes back to what it knew before.")
    if kept.exists():
        kept.replace(file)
    else:
        file.unlink()


def _lock_file(workspace: Workspace) -> Path:
    return workspace.dvc_file.with_suffix(".lock")


def _kept_lock_file(workspace: Workspace) -> Path:
    return workspace.state / "dvc.lock.before"
