"""Label Studio's JSON export: tasks, each with its data and its annotations. Its other exports are plain tables."""

from collections.abc import Iterator
from typing import Any

from paracap.data.readers.columns import Rules

Entries = list[tuple[int, Any]]  # Each with its number in the file.


def is_export(entries: Entries) -> bool:
    return bool(entries) and all(_is_task(task) for _, task in entries)


def rows(tasks: Entries, rules: Rules) -> Iterator[tuple[int, dict[str, Any]]]:
    """A row for each annotation, as in its CSV export. Predictions and unsubmitted drafts are no person's texts."""
    answers = [list(_answers(task)) for _, task in tasks]
    boxes = dict.fromkeys(box for own in answers for _, texts in own for box in texts) or {"caption": None}
    # A project may call its one text box anything.
    column = {box: box if len(boxes) > 1 or rules.is_text_column(box) else "caption" for box in boxes}
    for (number, task), own in zip(tasks, answers, strict=True):
        # The data may hold what the box was filled with at first, which nobody has approved.
        data = {"id": task.get("id")} | {key: cell for key, cell in task["data"].items() if key not in boxes}
        for annotator, texts in own or [(None, {})]:
            yield number, data | {"annotator": annotator} | {column[box]: texts.get(box) for box in boxes}


def _is_task(task: Any) -> bool:
    match task:
        case {"data": dict(), "annotations": list(annotations)}:
            return all(isinstance(it, dict) and isinstance(it.get("result"), list) for it in annotations)
    return False


def _answers(task: dict[str, Any]) -> Iterator[tuple[Any, dict[str, list[Any]]]]:
    """Who annotated the task without skipping it, and their texts in each box."""
    for annotation in task["annotations"]:
        texts: dict[str, list[Any]] = {}
        for result in annotation["result"]:
            match result:
                # A text about one region of the photo has that region's place beside it.
                case {"type": "textarea", "from_name": str(box), "value": {"text": list(typed), **place}} if not place:
                    texts.setdefault(box, []).extend(typed)
        if texts and not annotation.get("was_cancelled"):
            annotator = annotation.get("completed_by")
            yield annotator.get("email") if isinstance(annotator, dict) else annotator, texts
