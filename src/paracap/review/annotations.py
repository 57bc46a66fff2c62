"""Log the annotations of Label Studio's JSON export as decisions."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, BaseModel, ValidationError

from paracap.core.errors import ParacapError
from paracap.core.escape import printable
from paracap.core.files import value_digest
from paracap.core.images import UnreadablePhotoError, open_photo
from paracap.data.fetching import PhotoStore
from paracap.data.limits import text_problem
from paracap.data.listing import ListedItem, item_key
from paracap.data.readers import json_file
from paracap.data.readers.formats import is_json, read_text
from paracap.data.readers.label_studio import BOX, STAMP, annotator, rejects, texts_by_box
from paracap.data.records import Issue
from paracap.data.reviews import Action, Decision, Erasure, ItemKey, ReviewLog
from paracap.inference.inputs import MOST_PHOTOS
from paracap.review.order import is_sampled, lot
from paracap.review.tasks import Stamp

HINT = "Export the project as JSON, not CSV or JSON-MIN, with tasks from `paracap to-label-studio`."


class Annotation(BaseModel):
    result: list[Any]
    updated_at: AwareDatetime
    completed_by: Any = None
    was_cancelled: bool = False  # The task was skipped.


class Task(BaseModel):
    origin: str
    stamp: Stamp
    annotations: list[Annotation]

    @property
    def key(self) -> ItemKey:
        return ItemKey(self.stamp.item, self.stamp.photo)


@dataclass
class Imported:
    saved: Counter[Action] = field(default_factory=Counter)
    known: int = 0  # The log had them already.
    outdated: int = 0  # Their items have been decided on since.
    left_out: list[Issue] = field(default_factory=list)


def read_export(file: Path) -> list[Task]:
    """Its tasks that paracap made. A project may have others too."""
    if not (file.is_file() and is_json(file)):
        raise ParacapError(f"{file} is not a JSON file.", HINT)
    values = [value for _, value in json_file.parse(file.name, read_text(file))]
    entries = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    tasks = []
    for number, entry in enumerate(entries, 1):
        match entry:
            case {"data": dict(data), "annotations": annotations} if STAMP in data:
                tasks.append(_task(f"{file.name}, entry {number}", data[STAMP], annotations))
    if not tasks:
        raise ParacapError(f"{file.name} is not Label Studio's export of annotated tasks that paracap made.", HINT)
    return tasks


def import_tasks(tasks: Sequence[Task], items: Iterable[ListedItem], store: PhotoStore, log: ReviewLog) -> Imported:
    """An item's latest annotation counts. Its photos and fields come from `items`, and never from the export."""
    submitted = [(task, it) for task in tasks for it in task.annotations if not it.was_cancelled]
    latest = {task.key: (task, it) for task, it in sorted(submitted, key=lambda pair: pair[1].updated_at)}
    by_key = _by_key(items, {key.name for key in latest}, store)
    if latest and by_key.keys().isdisjoint(latest):
        cause = "None of the annotated items is here with the photo that it went out with."
        raise ParacapError(cause, "After the export, name the sheet or folder that the tasks were made from.")

    imported, decisions = Imported(), []
    store.fetch(photo for key in latest.keys() & by_key for photo in by_key[key].photos[:MOST_PHOTOS])
    with log.repaired():  # Nobody decides on an item between our look at it and our entry.
        entries, erased = log.entries(), _erased_ids(log)
        in_turn = _in_turn(tasks, {decision.item for decision in log.decisions()})
        for key, (task, annotation) in latest.items():
            try:
                decision = _decision(task, annotation, is_in_turn=key.name in in_turn)
                earlier = entries.get(key, ())
                if decision.id in {it.id for it in earlier} or _repeats(decision, log.decision(key)):
                    imported.known += 1
                elif decision.id in erased or any(it.time >= decision.time for it in earlier):
                    imported.outdated += 1
                else:
                    decisions.append(_with_item(decision, by_key.get(key), log))
            except _UnusableError as error:
                imported.left_out.append(Issue(f"{task.origin} ({key.name:.80})", error.args[0]))
        log.append(*decisions)
    imported.saved.update(decision.action for decision in decisions)
    return imported


class _UnusableError(Exception):
    """Its one argument says why an annotation is no decision."""


def _task(origin: str, stamp: object, annotations: object) -> Task:
    try:
        return Task.model_validate({"origin": origin, "stamp": stamp, "annotations": annotations})
    except ValidationError as error:
        place, problem = error.errors()[0]["loc"], error.errors()[0]["msg"]
        if place == ("stamp", "format"):
            raise ParacapError(f"{origin}, is from a newer paracap.", "Upgrade paracap.") from None
        raise ParacapError(printable(f"{origin}, is damaged: {'.'.join(map(str, place))}: {problem}."), HINT) from None


def _by_key(items: Iterable[ListedItem], names: set[str], store: PhotoStore) -> Mapping[ItemKey, ListedItem]:
    named, found = [item for item in items if item.name in names], {}
    store.fetch(item.photos[0] for item in named)
    for item in named:
        with suppress(OSError):
            found[item_key(item, store)] = item
    return found


def _erased_ids(log: ReviewLog) -> set[str]:
    """The log would refuse these by itself, but only after their photos had been kept again."""
    ids = set[str]()
    for line in log.file.read_bytes().splitlines() if log.file.exists() else ():
        with suppress(ValidationError):
            ids.update(Erasure.model_validate_json(line).erased if b'"erased":' in line else ())
    return ids


def _in_turn(tasks: Iterable[Task], decided: set[str]) -> set[str]:
    """The sample's items up to the first that nobody has looked at. Any after it were picked, and are no fair draw."""
    seen = sorted(
        (it.stamp for it in tasks if it.annotations and is_sampled(it.stamp.item)), key=lambda it: lot(it.item)
    )
    elsewhere, reached = decided - {stamp.item for stamp in seen}, set[str]()
    for stamp in seen:
        if stamp.after is None or stamp.after in reached or stamp.after in elsewhere:
            reached.add(stamp.item)
    return reached


def _decision(task: Task, annotation: Annotation, is_in_turn: bool) -> Decision:
    """It lacks what `_with_item` gives."""
    stamp, (action, text) = task.stamp, _verdict(annotation, task.stamp.draft)
    who = annotator(annotation.completed_by)
    reviewer = who if isinstance(who, str) else f"Label Studio user {who or ''}".strip()
    if problem := text_problem([("text", text), ("draft", stamp.draft), ("model", stamp.model), ("author", reviewer)]):
        raise _UnusableError(problem)
    return Decision(
        id=value_digest([ascii(task.key), annotation.updated_at.timestamp(), action, text])[:32],
        time=annotation.updated_at,
        reviewer=reviewer,
        action=action,
        item=stamp.item,
        photos=(stamp.photo,),
        model=stamp.model,
        draft=stamp.draft,
        text=text,
        sampled=is_in_turn,
    )


def _verdict(annotation: Annotation, draft: str) -> tuple[Action, str]:
    if rejects(annotation.result):
        return "reject", ""
    match [it.strip() for it in texts_by_box(annotation.result).get(BOX, ()) if isinstance(it, str) and it.strip()]:
        case [text]:
            return ("approve", draft) if text.split() == draft.split() else ("edit", text)
        case []:
            raise _UnusableError(f"its annotation has no text in the box {BOX}, and is no rejection")
        case _:
            raise _UnusableError("its annotation has several texts (leave one)")


def _repeats(decision: Decision, standing: Decision | None) -> bool:
    """As after Update with nothing changed."""
    said = {"action", "text", "model", "draft"}
    return standing is not None and standing.model_dump(include=said) == decision.model_dump(include=said)


def _with_item(decision: Decision, item: ListedItem | None, log: ReviewLog) -> Decision:
    if item is None:
        raise _UnusableError("it is not here, or its main photo has changed or cannot be had")
    if problem := text_problem(item.fields.items()):
        raise _UnusableError(problem)
    files = [Path(photo.image) for photo in item.photos[:MOST_PHOTOS] if photo.is_local]
    if (readable := list(filter(_is_readable, files)))[:1] != files[:1]:
        raise _UnusableError("its main photo cannot be read")
    photos = tuple(dict.fromkeys(map(log.keep_photo, readable)))
    return decision.model_copy(
        update={"photos": photos, "fields": dict(item.fields), "follows": log.last_id(decision.key)}
    )


def _is_readable(file: Path) -> bool:
    with suppress(UnreadablePhotoError, OSError):
        open_photo(file)
        return True
    return False
