"""Label Studio's JSON export: tasks, each with its data and its annotations. Its other exports are plain tables."""

from collections.abc import Iterator
from typing import Any

from paracap.data.drafts import APPROVED_COLUMN, CHECKSUM_COLUMN, checksum
from paracap.data.readers.columns import Rules

# In the tasks that paracap makes: the key of their draft's details, their text box, and their one choice.
METADATA, BOX, REJECT = "paracap", "caption", "Reject"

Entries = list[tuple[int, Any]]  # Each with its number in the file.
Texts = dict[str, list[Any]]  # By box.


def is_export(entries: Entries) -> bool:
    return bool(entries) and all(_is_task(task) for _, task in entries)


def rows(tasks: Entries, rules: Rules) -> Iterator[tuple[int, dict[str, Any]]]:
    """A row for each annotation, as in its CSV export. Predictions and unsubmitted drafts are no person's texts."""
    answers = [list(_answers(task)) for _, task in tasks]
    boxes = dict.fromkeys(box for own in answers for _, texts in own for box in texts) or {BOX: None}
    # A project may call its one text box anything.
    column = {box: box if len(boxes) > 1 or rules.is_text_column(box) else "caption" for box in boxes}
    for (number, task), own in zip(tasks, answers, strict=True):
        # The data may hold what the box was filled with at first, which nobody has approved.
        data = {"id": task.get("id")} | {key: cell for key, cell in _data(task).items() if key not in boxes}
        predicted = _predicted(task)
        for who, texts in own or [(None, {})]:
            row = data | {"annotator": who} | dict.fromkeys(column.values())
            approved = [(box, it) for box in texts for it in texts[box] if predicted and checksum(str(it)) in predicted]
            written = {column[box]: [it for it in texts[box] if (box, it) not in approved] for box in texts}
            if any(written.values()) or not approved:
                yield number, row | written
            for box, text in approved:
                yield number, row | {column[box]: text, CHECKSUM_COLUMN: checksum(str(text)), APPROVED_COLUMN: "yes"}


def texts_by_box(results: list[Any]) -> Texts:
    texts: Texts = {}
    for result in results:
        match result:
            # A text about one region of the photo has that region's place beside it.
            case {"type": "textarea", "from_name": str(box), "value": {"text": list(typed), **place}} if not place:
                texts.setdefault(box, []).extend(typed)
    return texts


def rejects(results: list[Any]) -> bool:
    return any(isinstance(it, dict) and it.get("value") == {"choices": [REJECT]} for it in results)


def annotator(completed_by: Any) -> Any:
    """An email address, or a user's number."""
    return completed_by.get("email") if isinstance(completed_by, dict) else completed_by


def _is_task(task: Any) -> bool:
    match task:
        case {"data": dict(), "annotations": list(annotations)}:
            return all(isinstance(it, dict) and isinstance(it.get("result"), list) for it in annotations)
    return False


def _data(task: dict[str, Any]) -> dict[str, Any]:
    match data := task["data"]:
        case {"images": images, "fields": dict(fields)} if METADATA in data:
            return fields | {"images": images, CHECKSUM_COLUMN: data.get(CHECKSUM_COLUMN)}
    return dict(data)


def _answers(task: dict[str, Any]) -> Iterator[tuple[Any, Texts]]:
    """Who annotated the task without skipping it or rejecting its draft, and their texts."""
    for annotation in task["annotations"]:
        is_rejected = METADATA in task["data"] and rejects(annotation["result"])
        if (texts := texts_by_box(annotation["result"])) and not (is_rejected or annotation.get("was_cancelled")):
            yield annotator(annotation.get("completed_by")), texts


def _predicted(task: dict[str, Any]) -> set[str]:
    """The checksums of models' texts. A task may give only their ids, and an annotation the one that it began as."""
    listed = task["predictions"] if isinstance(task.get("predictions"), list) else []
    found = {written} if isinstance(written := task["data"].get(CHECKSUM_COLUMN), str) else set()
    for prediction in [*listed, *(annotation.get("prediction") for annotation in task["annotations"])]:
        match prediction:
            case {"result": list(results)}:
                found.update(checksum(str(text)) for texts in texts_by_box(results).values() for text in texts)
    return found
