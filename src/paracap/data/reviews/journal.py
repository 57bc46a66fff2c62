"""A file of JSON lines that grows at its end, and survives a kill, a power cut or a full disk."""

import os
import shutil
import stat
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

from pydantic_core import from_json

from paracap.core.errors import ParacapError
from paracap.core.files import replacing

Entry = TypeVar("Entry")


class Journal(Generic[Entry]):
    """Readers need no lock. Writers must share one."""

    def __init__(self, file: Path, parse: Callable[[bytes], Entry]) -> None:
        """`parse` raises a ValueError for a damaged line."""
        self.file, self._parse = file, parse
        self.entries: list[Entry] = []  # It is extended as the file grows, and is another list if that is replaced.
        self._version: tuple[int, ...] = ()
        self._size = self._checksum = 0  # Of the bytes that hold those entries.

    def refresh(self) -> None:
        if (version := _version(self.file)) == self._version:
            return
        content = b""
        with suppress(FileNotFoundError):
            content = self.file.read_bytes()
        has_only_grown = zlib.crc32(memoryview(content)[: self._size]) == self._checksum
        end, new = _end_of_entries(content), self.read(content, start=self._size if has_only_grown else 0)
        if not has_only_grown:
            self.entries = []
        self.entries += new
        self._version, self._size, self._checksum = version, end, zlib.crc32(memoryview(content)[:end])

    def read(self, content: bytes, start: int = 0) -> list[Entry]:
        """The entries in these bytes of the file, or of another copy of it."""
        new = []
        for number, line in enumerate(content[start : _end_of_entries(content)].removeprefix(BOM_UTF8).splitlines()):
            try:
                if line.strip():
                    new.append(self._parse(line))
            except ValueError as error:
                number += content.count(b"\n", 0, start) + 1
                hint = "Correct or delete that line, and save the file as UTF-8."
                raise ParacapError(f"{self.file}, line {number:,}, is damaged: {error}.", hint) from None
        return new

    def append(self, lines: Sequence[bytes]) -> None:
        """They are on the disk when this returns. If it raises, the entries are as they were."""
        with self.appending(lines):
            pass

    @contextmanager
    def appending(self, lines: Sequence[bytes]) -> Iterator[None]:
        """As `append`, and they are taken back if the block fails."""
        self._unshare()
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with self.file.open("a+b", buffering=0) as file:
            self.refresh()  # DVC takes no lock, and may just have replaced the file.
            file.seek(max(self._size - 1, 0))
            lacks_newline = self._size and file.read(1) != b"\n"
            content = b"\n" * lacks_newline + b"".join(line + b"\n" for line in lines)
            try:
                file.truncate(self._size)  # Half a line that a kill left.
                written = 0
                while written < len(content):  # A disk that is filling up takes a part.
                    written += file.write(content[written:])
                os.fsync(file.fileno())
                fsync(self.file.parent)
                yield
            except BaseException:
                file.truncate(self._size)
                raise
            status = os.fstat(file.fileno())
        self.entries += map(self._parse, lines)
        self._size, self._checksum = self._size + len(content), zlib.crc32(content, self._checksum)
        self._version = _version_of(status)

    def rewrite(self, lines: Iterable[bytes]) -> None:
        with replacing(self.file) as temp:
            temp.write_bytes(b"".join(line + b"\n" for line in lines))
            fsync(temp)
        fsync(self.file.parent)
        self.refresh()

    def _unshare(self) -> None:
        """DVC may leave a read-only link into its cache here, and writing through that would corrupt the cache."""
        if self.file.exists() and (self.file.is_symlink() or self.file.stat().st_nlink > 1):
            with replacing(self.file) as temp:
                shutil.copyfile(self.file, temp)
                fsync(temp)
        if self.file.exists() and not (mode := self.file.stat().st_mode) & stat.S_IWUSR:
            self.file.chmod(mode | stat.S_IWUSR)


def fsync(path: Path) -> None:
    """Wait until a file's bytes, or a folder's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _end_of_entries(content: bytes) -> int:
    """A last line with no newline counts, since editors save such, unless it is only the start of one."""
    start, end = content.rfind(b"\n") + 1, len(content.rstrip(b"\0"))  # A power cut can leave zeros.
    try:
        from_json(content[start:end])
    except ValueError as error:
        if str(error).startswith("EOF while parsing"):
            return start
    return end


def _version(file: Path) -> tuple[int, ...]:
    """It changes whenever the file does."""
    with suppress(FileNotFoundError):
        return _version_of(file.stat())
    return ()


def _version_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_ctime_ns
