"""Find the files of texts that are copies of another, since a stale copy brings withdrawn texts back."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path
from posixpath import basename, dirname, join, splitext

from paracap.core.errors import ParacapError
from paracap.data.names import SPLIT_NAMES, fold
from paracap.data.photo_index import relative

Texts = Mapping[str, set[str]]  # By the photo's path.

# "Copy" as the file managers of Windows, macOS, GNOME and KDE write it, and people's own words for a backup.
_COPY = (
    "(?:copy|kopie|copie|copia|cópia|kopia|kopi|kopio|kopya|másolat|копия|копія|副本|複製|拷貝|コピー|복사본"
    "|backup|bak|bkp|old|orig|original)"
)
_MARKS = re.compile(
    rf"""(?ix)
    \A(?:{_COPY}\ (?:\(\d+\)\ )?(?:of|von|de|di|van)\ )+
    | (?:
        [-–—_.\ の]+{_COPY}(?:[-_\ ]?\d[-\d]*|\ ?\(\d+\))?
      | (?:副本|拷貝)(?:\ ?\d+)?
      | \ ?\((?:\w+\ )?{_COPY}(?:\ \d+)?\)
      | \ \([^()]*(?:conflict|conflit|konflikt)[^()]*\)  # Dropbox, Nextcloud
      | [._](?:sync-)?conflict-[\w-]+                    # Syncthing, ownCloud
      | -(?:DESKTOP|LAPTOP)-[0-9A-Z]{{7,8}}(?:-\d+)?     # OneDrive
    )+\Z"""
)
# A browser gives the newer download the number, and a file manager the copy, so it does not say which is current.
_NUMBER = re.compile(r" ?\(\d+\)\Z")


def original_of(path: str, root: str) -> str:
    """The path that this file was copied from, alone or with its folder. Itself, if no name says so."""
    *folders, name = relative(path, root).split("/")
    base, suffix = splitext(name)
    unfiled = Path(root, *(it for it in folders if not _MARKS.fullmatch(f"_{it}")), name)  # As from backup/t.csv.
    if unfiled != Path(path) and unfiled.exists():
        return unfiled.as_posix()
    if not _MARKS.search(base) and not any(map(_MARKS.search, folders)):
        return path
    original = Path(root)
    for part, plain in [*((it, _MARKS.sub("", it)) for it in folders), (name, _MARKS.sub("", base) + suffix)]:
        original /= plain if plain and (original / plain).exists() else part
    return original.as_posix()


def find_copies(files: Mapping[str, Texts], tables: set[str], root: str) -> dict[str, str]:
    """Each copy with its original. A copy that is about other photos altogether was a template, and is no copy.

    Raises where two tables are versions of one, and nothing says which is current.
    """
    copies = {}
    for file, texts in files.items():
        original = original_of(file, root)
        theirs = files.get(original, {})
        if original != file and any(photo in theirs or _same_photo(photo, root) in theirs for photo in texts):
            copies[file] = original
    for first, second in _overlapping({file: files[file] for file in files if file in tables and file not in copies}):
        ours, theirs = files[first], files[second]
        if _without_number(first) == _without_number(second) and ours == theirs:
            copies[second] = first
        elif _are_versions(relative(first, root), relative(second, root), ours, theirs):
            raise ParacapError(
                f"{relative(second, root)} and {relative(first, root)} seem to be two versions of one table, "
                "and their texts differ.",
                "Move the outdated one out of the data. If both are current, join them into one file.",
            )
    return copies


def _same_photo(path: str, root: str) -> str:
    """The photo that this one was copied from with its text. One called vase_old.jpg may be a photo of its own."""
    original = original_of(path, root) if path.startswith(root) else path
    return original if original != path and _size(original) == _size(path) else path


def _size(path: str) -> int | None:
    return Path(path).stat().st_size if Path(path).is_file() else None


def _overlapping(files: Mapping[str, Texts]) -> Iterator[tuple[str, str]]:
    """The pairs of files that have a photo in common, the shorter name first."""
    by_photo = defaultdict(list)
    for file in sorted(files, key=lambda file: (len(file), file)):
        for photo in files[file]:
            by_photo[photo].append(file)
    yield from sorted({pair for group in set(map(tuple, by_photo.values())) for pair in combinations(group, 2)})


def _are_versions(first: str, second: str, ours: Texts, theirs: Texts) -> bool:
    if _without_number(second) == first:
        return True
    both = [(ours[photo], theirs[photo]) for photo in ours.keys() & theirs.keys() if ours[photo] and theirs[photo]]
    agreed = sum(not one.isdisjoint(other) for one, other in both)
    if _without_number(first) == _without_number(second):
        return agreed > 0
    # Such as t_v2.csv, archive/t.csv, or t.xlsx and its export. A second writer agrees nowhere.
    name, other_name = ("".join(_words(splitext(basename(it))[0])) for it in (first, second))
    if not (name in other_name or other_name in name) or 2 * agreed < len(both):
        return False
    if any(one - other and other - one for one, other in both):
        return True
    # Rows were added or withdrawn, unless one is an extract: a split, or a small part under a longer name.
    if SPLIT_NAMES.keys() & _words(first) != SPLIT_NAMES.keys() & _words(second):
        return False
    ours, theirs = ({photo: texts for photo, texts in it.items() if texts} for it in (ours, theirs))
    _, photos = min((len(name), len(ours)), (len(other_name), len(theirs)))
    return ours != theirs and 2 * agreed > photos


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", fold(name))


def _without_number(file: str) -> str:
    base, suffix = splitext(basename(file))
    return join(dirname(file), _NUMBER.sub("", base) + suffix)
