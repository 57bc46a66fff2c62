"""Recognise a data set's layout and read its texts. A layout is one module."""

from pathlib import Path

from paracap.data.readers import stanford, table
from paracap.data.records import Source
from paracap.errors import ParacapError, first_few


def read_source(path: Path, images: Path | None = None, group: str | None = None) -> Source:
    """Read the data set at `path`, a file or a folder. No photo is opened."""
    require_data(path, images)
    if (folder := stanford.find(path)) is not None:
        if group is not None:
            raise ParacapError("The Stanford layout has no columns to group by.", "Set data.group to null.")
        return stanford.read(folder, images)
    tables = table.find(path)
    if len(tables) > 1:
        raise ParacapError(
            f"{path} holds several tables of texts: {first_few(file.name for file in tables)}.",
            "Name the one to use as the data.",
        )
    if not tables:
        raise ParacapError(
            f"No texts were found in {path}.",
            f"Add a CSV file with the columns image and caption, or the Stanford set's {stanford.PARAGRAPHS}.",
        )
    return table.read(tables[0], images, group)


def require_data(path: Path, images: Path | None) -> None:
    if not path.exists():
        raise ParacapError(f"The data {path} does not exist.", "Point data.path (or --data) at your photos and texts.")
    if images is not None and not images.is_dir():
        raise ParacapError(f"The photo folder {images} does not exist.", "Correct data.images (or --images).")
