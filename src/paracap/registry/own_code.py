"""Say exactly which paracap is running, and pack it. Its version number alone leads nowhere: it is on no index."""

import base64
import hashlib
import json
import subprocess
from contextlib import suppress
from importlib.metadata import distribution, distributions, version
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from paracap.core.files import file_digest, value_digest, write_text

# In a checkout these lie apart, and in a wheel one inside the other.
PACKAGES = ("paracap", "paracap.components", "paracap.flows")
WHEEL = "Wheel-Version: 1.0\nGenerator: paracap\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def code_tags() -> dict[str, str]:
    """paracap.commit is left out for a copy that was installed from a plain folder, which records none."""
    digest = value_digest({name: file_digest(file) for name, file in _files().items()})
    tags = {"paracap.version": version("paracap"), "paracap.code": digest}
    return tags | ({"paracap.commit": commit} if (commit := _own_commit()) else {})


def git_commit(folder: Path) -> str | None:
    return _git(folder, "rev-parse", "HEAD")


def pack_code(folder: Path) -> None:
    """Write the running paracap as a wheel, and requirements.txt with the release of every package beside it."""
    own, stem = distribution("paracap"), f"paracap-{version('paracap')}"
    described = {
        "METADATA": own.read_text("METADATA") or own.read_text("PKG-INFO") or "",
        "WHEEL": WHEEL,
        "entry_points.txt": own.read_text("entry_points.txt") or "",
    }
    contents = {name: file.read_bytes() for name, file in _files().items()}
    contents |= {f"{stem}.dist-info/{name}": text.encode() for name, text in described.items()}
    record = f"{stem}.dist-info/RECORD"
    listed = [f"{name},sha256={_wheel_digest(content)},{len(content)}\n" for name, content in contents.items()]
    contents[record] = "".join([*listed, f"{record},,\n"]).encode()
    with ZipFile(folder / f"{stem}-py3-none-any.whl", "w", ZIP_DEFLATED) as wheel:
        for name, content in contents.items():
            wheel.writestr(name, content)
    write_text(folder / "requirements.txt", "".join(_requirements()))


def _requirements() -> list[str]:
    lines = set()
    for package in distributions():
        if (name := package.metadata["Name"]) and name != "paracap":
            # A package from a path or a URL may share its name with a stranger's on an index.
            elsewhere = "# Not from an index: " if package.read_text("direct_url.json") else ""
            lines.add(f"{elsewhere}{name}=={package.version}\n")
    return sorted(lines, key=str.lower)


def _folders() -> dict[str, Path]:
    return {name: Path(spec.origin).parent for name in PACKAGES if (spec := find_spec(name)) and spec.origin}


def _files() -> dict[str, Path]:
    return {
        f"{package.replace('.', '/')}/{file.relative_to(folder).as_posix()}": file
        for package, folder in _folders().items()
        for file in sorted(folder.rglob("*"))
        if file.is_file() and "__pycache__" not in file.parts
    }


def _own_commit() -> str | None:
    source = json.loads(distribution("paracap").read_text("direct_url.json") or "{}")
    if "vcs_info" in source:
        return source["vcs_info"]["commit_id"]
    folders = _folders()
    # An environment may lie inside some other project's repository.
    if not _git(folders["paracap"], "ls-files", "__init__.py") or not (commit := git_commit(folders["paracap"])):
        return None
    edited = _git(folders["paracap"], "status", "--porcelain", "--", *map(str, folders.values()))
    return f"{commit}-dirty" if edited else commit


def _git(folder: Path, *arguments: str) -> str | None:
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout.decode().strip()
    return None


def _wheel_digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
