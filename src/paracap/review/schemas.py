"""What the page and the server send each other."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, StringConstraints

Status = Literal["waiting", "written", "approved", "edited", "rejected"]
Id = Annotated[str, StringConstraints(min_length=1, max_length=100)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


class Progress(BaseModel):
    waiting: int
    decided: int
    left_out: int
    is_drafting: bool
    model: str
    failure: str


class Sentence(BaseModel):
    text: str  # With the space that follows it, so that the sentences add up to the very text.
    support: float | None


class ItemSummary(BaseModel):
    id: str
    name: str
    fields: list[tuple[str, str]]
    status: Status
    text: str  # What stands, or else the draft.


class ItemDetail(ItemSummary):
    digest: str
    photos: int
    is_ready: bool  # False while its draft is being written or checked.
    sentences: list[Sentence]
    other_texts: list[str]  # People's and reviewers', which a decision replaces too.
    model: str | None
    draft: str
    reviewer: str | None
    time: datetime | None
    sampled: bool
    follows: str | None


class Reply(BaseModel):
    item: ItemDetail | None = None
    upcoming: list[str] = []  # The likely next items, whose photos the page loads ahead.
    remarks: list[str] = []
    progress: Progress


class PageRequest(BaseModel):
    """From one open page, which asks for an item or renews its lease on one."""

    page: Id
    item: Id | None = None  # The one that it shows, or wants to.
    sampled: bool = False  # It was served as one of the sample.
    skipped: list[Id] = []


class SearchRequest(BaseModel):
    words: Annotated[str, StringConstraints(max_length=500)]


class ChangeRequest(BaseModel):
    """About an item as the reviewer saw it."""

    item: Id
    digest: Id
    follows: Id | None


class DecisionRequest(ChangeRequest):
    """It carries the draft, so that it can be saved after a restart with another model."""

    id: Id
    reviewer: Name
    action: Literal["accept", "reject", "undo"]
    model: str | None = None
    draft: str = ""
    text: str = ""
    sampled: bool = False
    then: PageRequest | None = None  # To be given the next item in the same answer.
