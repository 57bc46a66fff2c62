"""What the split stage reads, and DVC does not see by watching data.path and data.images."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from paracap.data.dataset import load_photos
from paracap.data.limits import MAX_NESTING
from paracap.data.names import split_in_name
from paracap.data.readers import stanford
from paracap.images import is_hidden
from paracap.ops.workspace import Workspace
from paracap.settings.schema import DataSettings

# With more photos than this from one folder, the folder is watched in their place.
MOST_SINGLE_PHOTOS = 20


def unseen_inputs(root: Path, data: DataSettings) -> list[str]:
    """Their paths begin as the settings' do, and go through the links, so that a changed link shows too."""
    found = {Path(data.path).parent / name for name in _split_lists(root / data.path)}
    for top in filter(None, (data.path, data.images)):
        found |= {top / link.relative_to(root / top) for link in _linked_folders(root / top, ())}
    return sorted(path.as_posix() for path in found)


def outside_photos(workspace: Workspace) -> list[str]:
    """Those that the last split read by data.allow_outside. Only reading the data shows which they are."""
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for photo in load_photos(workspace.photos_file):
        file = Path(photo.image)
        if file.is_absolute() and not file.is_relative_to(workspace.fetched_photos) and file.is_file():
            by_folder[file.parent].append(file)
    watched = []
    for folder, files in by_folder.items():
        is_whole = len(files) > MOST_SINGLE_PHOTOS and not workspace.home.is_relative_to(folder.resolve())
        watched += [folder] if is_whole else files
    return sorted(set(map(workspace.relative, watched)))


def _split_lists(file: Path) -> list[str]:
    """The names of those beside a file of texts."""
    if not file.is_file():
        return []
    published = stanford.SPLIT_LISTS.values() if file.name == stanford.PARAGRAPHS else ()
    return [
        name
        for name in os.listdir(file.parent)  # noqa: PTH208 (there may be 200,000 photos here)
        if (name in published or (name.lower().endswith(".txt") and split_in_name(name)))
        and not (name == file.name or is_hidden(name))
        and (file.parent / name).is_file()
    ]


def _linked_folders(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """The readers follow a link to a folder, and DVC does not. Both follow a link to a file."""
    real, inner = folder.resolve(), []
    if real in above or len(above) > MAX_NESTING:
        return
    if above and folder.is_symlink():
        yield folder
    with suppress(OSError), os.scandir(folder) as entries:  # The readers say what is wrong with it.
        inner = [Path(entry.path) for entry in entries if entry.is_dir() and not is_hidden(entry.name)]
    for path in inner:
        yield from _linked_folders(path, (*above, real))
