"""Tell whether a local file is the download of a URL, or only has the same name."""

import re
from collections import defaultdict
from collections.abc import Iterable
from posixpath import basename, dirname
from urllib.parse import parse_qsl

from paracap.data.names import fold, stem, url_path

# A name this long, such as IMG_20240131_0915, is not shared by chance.
DISTINCTIVE_CHARACTERS = 12

# What cameras, scripts and content systems call any photo.
_GENERIC = re.compile(
    r"(?:img|image|photo|pic|picture|dsc[a-z]?|p|product|default|main|front|back|cover|original|full|large|thumb(?:nail)?"
    r"|[-_ ()])*+\d{0,7}\)?"
)
# These choose a size or defeat a cache. Any other parameter may choose the photo.
_SAME_PHOTO = frozenset(
    {"v", "ver", "version", "t", "w", "h", "width", "height", "size", "q", "quality", "fit", "crop"}
)


def is_chance_match(url: str, path: str) -> bool:
    """For a table whose other rows do not show that its URLs were downloaded."""
    remote = url_path(url) or ""
    same_folder = fold(basename(dirname(remote))) == fold(basename(dirname(path))) not in ("images", "photos")
    return len(stem(basename(path))) < DISTINCTIVE_CHARACTERS and not same_folder


def contested(claims: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
    """Of these pairs of a name and its file, the URLs that lead to a file such as 1.jpg that another name claims."""
    names: dict[str, set[str]] = defaultdict(set)
    for name, path in claims:
        names[path].add(name)
    return {
        (name, path)
        for path, rivals in names.items()
        if len(rivals) > 1 and _GENERIC.fullmatch(fold(stem(basename(path)))) and len(set(map(_identity, rivals))) > 1
        for name in rivals
        if url_path(name) is not None
    }


def _identity(name: str) -> object:
    if url_path(name) is None:
        return None
    address, _, query = name.partition("#")[0].partition("://")[2].partition("?")
    return address, frozenset(pair for pair in parse_qsl(query, keep_blank_values=True) if pair[0] not in _SAME_PHOTO)
