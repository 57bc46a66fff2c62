"""Log the annotations of Label Studio's JSON export as decisions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, BaseModel, ValidationError

from paracap.core.errors import ParacapError
from paracap.core.escape import printable
from paracap.core.files import value_digest
from paracap.data.fetching import PhotoStore
from paracap.data.limits import text_problem
from paracap.data.listing import ListedItem
from paracap.data.readers import json_file
from paracap.data.readers.formats import is_json, read_text
from paracap.data.readers.label_studio import BOX, METADATA, annotator, rejects, texts_by_box
from paracap.data.records import Issue
from paracap.data.reviews import Action, Decision, ItemKey, ReviewLog
from paracap.data.reviews.matching import item_keys
from paracap.inference.inputs import MOST_PHOTOS
from paracap.review.label_studio_tasks import DraftMetadata
from paracap.review.photos import keep_photos

HINT = "Export the project as JSON, not CSV or JSON-MIN, with tasks from `paracap to-label-studio`."


class Annotation(BaseModel):
    result: list[Any]
    updated_at: AwareDatetime
    completed_by: Any = None
    was_cancelled: bool = False  # The task was skipped.


class Task(BaseModel):
    origin: str
    metadata: DraftMetadata
    annotations: list[Annotation]

    @property
    def key(self) -> ItemKey:
        return ItemKey(self.metadata.item, self.metadata.photo, self.metadata.is_alt)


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
            case {"data": dict(data), "annotations": annotations} if METADATA in data:
                tasks.append(_task(f"{file.name}, entry {number}", data[METADATA], annotations))
    if not tasks:
        raise ParacapError(f"{file.name} is not Label Studio's export of annotated tasks that paracap made.", HINT)
    return tasks


def import_tasks(tasks: Sequence[Task], items: Iterable[ListedItem], store: PhotoStore, log: ReviewLog) -> Imported:
    """An item's latest annotation counts. Its photos and fields come from `items`, and never from the export."""
    submitted = [(task, it) for task in tasks for it in task.annotations if not it.was_cancelled]
    latest = {task.key: (task, it) for task, it in sorted(submitted, key=lambda pair: pair[1].updated_at)}
    by_key = {key: item for item, key in item_keys(items, {key.name for key in latest}, store).items()}
    if latest and by_key.keys().isdisjoint(latest):
        cause = "None of the annotated items is here with the photo that it went out with."
        raise ParacapError(cause, "After the export, name the sheet or folder that the tasks were made from.")

    imported, decisions = Imported(), []
    store.fetch(photo for key in latest.keys() & by_key for photo in by_key[key].photos[:MOST_PHOTOS])
    with log.repaired():  # Nobody decides on an item between our look at it and our entry.
        entries = log.entries()
        sample = _fair_sample(tasks, {decision.key for decision in log.decisions()})
        for key, (task, annotation) in latest.items():
            try:
                decision = _decision(task, annotation, sampled=key in sample and not log.decision(key))
                earlier = entries.get(key, ())
                if decision.id in {it.id for it in earlier} or _repeats(decision, log.decision(key)):
                    imported.known += 1
                # The log would refuse an erased entry too, but only after its photos had been kept again.
                elif log.is_erased(decision.id) or any(it.time >= decision.time for it in earlier):
                    imported.outdated += 1
                else:
                    decisions.append(_with_item(decision, by_key.get(key), store, log))
            except _UnusableError as error:
                imported.left_out.append(Issue(f"{task.origin} ({key.name:.80})", error.args[0]))
        log.append(*decisions)
    imported.saved.update(decision.action for decision in decisions)
    return imported


class _UnusableError(Exception):
    """Its one argument says why an annotation is no decision."""


def _task(origin: str, metadata: object, annotations: object) -> Task:
    try:
        return Task.model_validate({"origin": origin, "metadata": metadata, "annotations": annotations})
    except ValidationError as error:
        place, problem = error.errors()[0]["loc"], error.errors()[0]["msg"]
        if place == ("metadata", "format"):
            raise ParacapError(f"{origin}, is from a newer paracap.", "Upgrade paracap.") from None
        raise ParacapError(printable(f"{origin}, is damaged: {'.'.join(map(str, place))}: {problem}."), HINT) from None


def _fair_sample(tasks: Iterable[Task], decided: set[ItemKey]) -> set[ItemKey]:
    """The sample's items up to the first that nobody has looked at. Any after it were picked, and are no fair draw."""
    seen = [task for task in tasks if task.annotations and task.metadata.draw is not None]
    elsewhere, reached = decided - {task.key for task in seen}, set[ItemKey]()
    for task in sorted(seen, key=lambda task: task.metadata.draw or 0):
        if (after := task.metadata.after) is None or after in reached or after in elsewhere:
            reached.add(task.key)
    return reached


def _decision(task: Task, annotation: Annotation, sampled: bool) -> Decision:
    """It lacks what `_with_item` gives."""
    metadata, (action, text) = task.metadata, _action_and_text(annotation, task.metadata.draft)
    who = annotator(annotation.completed_by)
    reviewer = who if isinstance(who, str) else f"Label Studio user {who or ''}".strip()
    values = {"text": text, "draft": metadata.draft, "model": metadata.model, "author": reviewer}
    if problem := text_problem(values.items()):
        raise _UnusableError(problem)
    return Decision(
        id=value_digest([ascii(task.key), annotation.updated_at.timestamp(), action, text])[:32],
        time=annotation.updated_at,
        reviewer=reviewer,
        action=action,
        item=metadata.item,
        photos=(metadata.photo,),
        is_alt=metadata.is_alt,
        model=metadata.model,
        draft=metadata.draft,
        text=text,
        sampled=sampled,
    )


def _action_and_text(annotation: Annotation, draft: str) -> tuple[Action, str]:
    if rejects(annotation.result):
        return "reject", ""
    match [it.strip() for it in texts_by_box(annotation.result).get(BOX, ()) if isinstance(it, str) and it.strip()]:
        case [text]:
            return ("approve", draft) if text.split() == draft.split() else ("edit", text)
        case []:
            raise _UnusableError(f"its annotation has no text in the box {BOX}, and is no rejection")
        case _:
            raise _UnusableError("its annotation has several texts (leave one)")


def _repeats(decision: Decision, current: Decision | None) -> bool:
    """As after Update with nothing changed."""
    said = {"action", "text", "model", "draft"}
    return current is not None and current.model_dump(include=said) == decision.model_dump(include=said)


def _with_item(decision: Decision, item: ListedItem | None, store: PhotoStore, log: ReviewLog) -> Decision:
    if item is None:
        raise _UnusableError("it is not here, or its main photo has changed or cannot be had")
    if problem := text_problem(item.fields.items()):
        raise _UnusableError(problem)
    if not (photos := keep_photos(item, decision.key, store, log)):
        raise _UnusableError("its main photo cannot be read")
    known = {"photos": photos, "fields": dict(item.fields), "follows": log.last_id(decision.key)}
    return decision.model_copy(update=known)
