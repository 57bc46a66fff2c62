"""What a reader finds in a data set, before any photo is opened."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(frozen=True)
class Record:
    """One text about one photo. The text is as it was typed."""

    image: str
    text: str
    split: Split | None
    group: str | None
    origin: str  # The file and row, for messages.


@dataclass(frozen=True)
class Fault:
    """A row that was set aside."""

    origin: str
    problem: str

    def __str__(self) -> str:
        return f"{self.origin}: {self.problem}"


@dataclass(frozen=True)
class Source:
    records: list[Record]
    images: Path  # The folder that `Record.image` is relative to.
    faults: list[Fault] = field(default_factory=list)
    # True for a published list whose photos are fetched one by one, so that an absent photo is no fault.
    may_be_partial: bool = False
