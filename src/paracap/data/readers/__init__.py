"""Read a data set's texts, whatever their format, and find the photo that each is about.

A format's module makes a `Table`. `columns` and `rows` make records of any table, and `gathering` joins the files.
"""

from pathlib import Path

from paracap.core.errors import ParacapError
from paracap.core.progress import working
from paracap.core.settings.schema import DataSettings
from paracap.data.names import is_photo_name
from paracap.data.readers.gathering import Gathering, TextPicker
from paracap.data.records import Source


def read_source(
    path: Path,
    images: Path | None = None,
    settings: DataSettings | None = None,
    *,
    keep_drafts: bool = False,
    pick_text: TextPicker | None = None,
) -> Source:
    """Read the data set at `path`, a file or a folder. No photo is opened or fetched, and nothing is written.

    Texts that paracap wrote and nobody has edited are left out, unless they are wanted as predictions: `keep_drafts`.
    `pick_text` may name a table's column of texts, as data.text_column does.
    """
    require_data(path, images)
    if path.is_file() and is_photo_name(path.name):
        raise ParacapError(f"{path} is a photo, and the data needs texts too.", "Name the folder that holds both.")
    with working("Reading the data"):
        return Gathering(path, images, settings or DataSettings(path=str(path)), keep_drafts, pick_text).read()


def require_data(path: Path, images: Path | None) -> None:
    if not path.exists():
        raise ParacapError(f"The data {path} does not exist.", "Point data.path (or --data) at your photos and texts.")
    if images is not None and not images.is_dir():
        raise ParacapError(f"The photo folder {images} does not exist.", "Correct data.images (or --images).")
