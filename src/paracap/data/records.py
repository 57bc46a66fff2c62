"""What a reader finds in a data set, before any photo is opened."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from paracap.core.errors import ParacapError
from paracap.core.escape import printable
from paracap.core.items import Split, Status


class NoTextsError(ParacapError):
    """A sound file that holds no person's texts about photos. In a folder with better ones, it is skipped."""


@dataclass(frozen=True, slots=True)
class Embedded:
    """A photo whose bytes are a cell of a Parquet file."""

    file: Path
    column: str
    row: int
    name: str


@dataclass(slots=True, eq=False)
class Record:
    """One text about one photo. Locating, fetching and checking the photo each fill in what they learn."""

    image: str  # The photo's path inside `Source.images`, or the data's own name for one that is not there.
    text: str  # Blank if the photo has no description yet.
    origin: str  # The file and row, for messages.
    split: Split | None = None
    group: str | None = None
    fields: Mapping[str, str] | None = None
    author: str | None = None
    model: str | None = None
    status: Status = "written"
    item: str | None = None  # The same for all the records of one product or object, whose main photo comes first.
    is_shared: bool = False  # Many items name this photo, so it is left out.
    written_as: str = ""  # The data's own name for the photo.
    file_split: Split | None = None  # The split in the name of its file or sheet.
    problem: str | None = None  # Why the photo must not be opened.
    fetch_from: str | Embedded | None = None  # Set until a photo behind a URL or in a cell has become a file.
    may_be_absent: bool = False  # A published set's photos are fetched one by one, so a missing one is no error.
    digest: str = ""  # The photo's SHA-256.
    draft: str | None = None  # What a reviewer edited into this text.
    is_alt: bool = False  # It is from a column of alt texts.

    @property
    def is_local(self) -> bool:
        return not (self.problem or self.fetch_from)


class Issue(NamedTuple):
    """What is wrong with a row or a file."""

    origin: str
    problem: str

    def __str__(self) -> str:
        return printable(f"{self.origin}: {self.problem}")


@dataclass(slots=True)
class Source:
    """What a data set, or one of its files, holds."""

    records: list[Record] = field(default_factory=list)
    unpaired: list[Record] = field(default_factory=list)  # Rows that name no photo, if data.unpaired keeps them.
    rejected: list[Issue] = field(default_factory=list)  # Rows that could not be read.
    read: list[str] = field(default_factory=list)  # Each file that was used, and how.
    skipped: list[Issue] = field(default_factory=list)  # Files that might have held texts, and why they do not.
    drafts: list[str] = field(default_factory=list)  # The rows whose texts a log shows to be drafts.
    ids: dict[str, set[str]] = field(default_factory=dict)  # By a row's origin: its product's id, and its parent's.
    # The checksums of approved drafts, by what their item is known by: a row's origin, a name or a photo's digest.
    approved: dict[str, set[str]] = field(default_factory=dict)
    fields: list[str] = field(default_factory=list)  # The columns that were read as fields.
    other_columns: dict[str, str] = field(default_factory=dict)  # Each with why it was not.
    images: Path = Path()  # The folder that `Record.image` is relative to.
    unnamed: list[str] = field(default_factory=list)  # Photos in that folder that no row names.
    main_host: str | None = None  # The one that more than half of the URLs name.

    @property
    def has_local_photos(self) -> bool:
        """Whether any photo is a file in `images`."""
        return any(record.is_local and not Path(record.image).is_absolute() for record in self.records)
