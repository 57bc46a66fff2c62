"""Write outputs so that a reader never sees half of one, and name things by their content."""

import hashlib
import json
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a free path beside `target`, and rename the file or folder made there into place on success.

    What is replaced hands on its permissions.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    temp, old = _temp_path(target), _temp_path(target)
    try:
        yield temp
        _keep_permissions(target, temp)
        if target.is_dir():
            target.rename(old)  # Deleting takes time, and a kill would leave part of it under its own name.
        temp.replace(target)
    finally:
        remove(temp)
        remove(old)


def _keep_permissions(target: Path, temp: Path) -> None:
    # There may be nothing to replace, and some file systems have no permissions.
    with suppress(OSError):
        old, new = target.stat(), temp.lstat()
        # Those of a link are another file's.
        if stat.S_IFMT(old.st_mode) != stat.S_IFMT(new.st_mode) or (temp.is_file() and new.st_nlink > 1):
            return
        temp.chmod(stat.S_IMODE(old.st_mode))
        shutil.copystat(target, temp)  # With any access control list.
        os.utime(temp, ns=(new.st_atime_ns, new.st_mtime_ns))
        if old.st_gid != new.st_gid:
            try:
                os.chown(temp, -1, old.st_gid)
            except PermissionError:  # What one group could do is not given to another.
                temp.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)
        if old.st_uid != new.st_uid:
            os.chown(temp, old.st_uid, -1)


@contextmanager
def replacing_folder(target: Path) -> Iterator[Path]:
    with replacing(target) as temp:
        temp.mkdir()
        yield temp


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A temporary folder that is named like a half-written output, so that recovery after a kill deletes it too."""
    folder = _temp_path(parent / "scratch")
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        remove(folder)


def temp_file_owner(path: Path) -> int | None:
    """The id of the process that began this half-written output. None if it is not one."""
    found = re.fullmatch(r"\..+\.(\d+)-[0-9a-f]{8}\.draft", path.name)
    return int(found[1]) if found else None


def _temp_path(target: Path) -> Path:
    return target.with_name(f".{target.name}.{os.getpid()}-{secrets.token_hex(4)}.draft")


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    with replacing(path) as temp:
        if path.is_file():  # Private while it is written, since what it replaces may be.
            temp.touch(0o600)
        temp.write_text(text, encoding=encoding, newline="\n")


def add_lines(file: Path, lines: tuple[str, ...]) -> None:
    """The bytes that are there stay as they are, whatever their encoding."""
    content = file.read_bytes() if file.exists() else b""
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    if added := b"".join(line + newline for line in map(str.encode, lines) if line not in content.splitlines()):
        with replacing(file) as temp:
            temp.write_bytes(content + (newline if content and not content.endswith(b"\n") else b"") + added)


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json_lines(path: Path, rows: Iterable[object]) -> None:
    write_text(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def read_json_lines(path: Path) -> list[Any]:
    # Split as bytes: str.splitlines would also break at separators that JSON leaves unescaped.
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def value_digest(value: object) -> str:
    """The SHA-256 of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
