"""What a reader finds in a data set, before any photo is opened."""

from dataclasses import dataclass, field
from pathlib import Path

from paracap.core.escape import printable
from paracap.core.items import Split


@dataclass(frozen=True, slots=True)
class Embedded:
    """A photo whose bytes are a cell of a Parquet file."""

    file: Path
    column: str
    row: int
    name: str


@dataclass(frozen=True, slots=True)
class Record:
    """One text about one photo. The text is blank if the photo has no description yet."""

    image: str  # The photo's path inside `Source.images`, or the data's own name for one that is not there.
    text: str
    split: Split | None
    group: str | None
    origin: str  # The file and row, for messages.
    problem: str | None = None  # Why the photo must not be opened.
    fetch_from: str | Embedded | None = None  # Set until a photo behind a URL or in a cell has become a file.
    may_be_absent: bool = False  # A published set's photos are fetched one by one, so a missing one is no fault.


@dataclass(frozen=True, slots=True)
class Fault:
    """What is wrong with a row or a file."""

    origin: str
    problem: str

    def __str__(self) -> str:
        return printable(f"{self.origin}: {self.problem}")


@dataclass(frozen=True)
class Source:
    records: list[Record]
    images: Path  # The folder that `Record.image` is relative to.
    faults: list[Fault] = field(default_factory=list)
    read: list[str] = field(default_factory=list)  # Each file that was used, and how.
    passed_over: list[Fault] = field(default_factory=list)  # Files that might have held texts, and why they do not.
    unnamed: list[str] = field(default_factory=list)  # Photos in the folder that no row names.
    unpaired: list[Record] = field(default_factory=list)  # Rows that name no photo, if data.unpaired keeps them.

    @property
    def has_local_photos(self) -> bool:
        """Whether any photo is a file in `images`."""
        files = (Path(record.image) for record in self.records if not (record.problem or record.fetch_from))
        return not all(file.is_absolute() for file in files)
