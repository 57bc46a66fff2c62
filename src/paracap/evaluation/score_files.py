"""Score predictions against references: what `paracap score` and `paracap.score` both do."""

from collections.abc import Sequence
from typing import Any

from paracap.core.errors import ParacapError, first_few
from paracap.evaluation.score_matching import Aligned, align
from paracap.evaluation.score_reading import TextSet, TextsOrPath, read_texts
from paracap.metrics.base import Scores
from paracap.metrics.names import COCO_METRICS, checked_metrics
from paracap.metrics.official import OfficialScorer
from paracap.metrics.scorer import Scorer
from paracap.metrics.style import describe
from paracap.text.scored_words import tokenize


def score(
    predictions: TextsOrPath,
    references: TextsOrPath,
    *,
    metrics: str | Sequence[str] = COCO_METRICS,
    against: TextsOrPath | None = None,
    split: str | None = None,
    common: bool = False,
    training: TextsOrPath | None = None,
    per_image: bool = False,
    official: bool = False,
) -> dict[str, Any]:
    """Score one paragraph for each image, and return what `paracap score --json` prints.

    Args:
        predictions: A file, or a mapping from image to text.
        references: A file, a data set, or a mapping from image to one text or several.
        metrics: Names such as "cider", in a list or separated by commas.
        against: Another system's predictions, for the paired difference.
        split: Score against this split of a data set alone.
        common: Score the images that every input has, where a missing or extra one would be an error.
        training: The texts that a prediction might copy. By default, the references' train split.
        per_image: Add each image's scores.
        official: Run pycocoevalcap itself. It gives no intervals.

    Raises:
        ParacapError: An input cannot be read, or its images do not match the references'.
    """
    names = checked_metrics(metrics)
    if official and against is not None:
        raise ParacapError("The official tools cannot pair two systems.", "Leave out --official or --against.")
    systems = [read_texts(predictions, "predictions")]
    if against is not None:
        systems.append(read_texts(against, "other predictions"))
    reference_set = read_texts(references, "references")
    aligned = align(systems, reference_set, split, common)
    for system, texts in zip(systems, aligned.systems, strict=True):
        _require_other_than_references(system, texts, aligned.references)
    style = _style(aligned, _training_texts(training, reference_set))

    scorer = OfficialScorer(aligned.references, names) if official else Scorer(aligned.references, names)
    ours, *others = map(scorer.score, aligned.systems)
    warnings = aligned.warnings + _empty_texts(aligned) + [line for one in (ours, *others) for line in one.warnings]
    result: dict[str, Any] = {
        **ours.overall,
        "intervals": {name: list(interval) for name, interval in ours.intervals().items()},
        "images": len(aligned.images),
        "style": style,
        "signature": ours.signature,
        "warnings": list(dict.fromkeys(warnings)),
    }
    if others:
        result["against"] = _comparison(ours, others[0])
    if per_image:
        result["per_image"] = _per_image(ours, aligned.images)
    return result


def _require_other_than_references(system: TextSet, texts: list[str], references: list[list[str]]) -> None:
    """A table of results may keep the true text in `caption`, and the model's under a name that tells nothing."""
    if not system.unsure_between:
        return
    copies = sum(tokenize(text) in map(tokenize, own) for text, own in zip(texts, references, strict=True))
    if 2 * copies > len(texts):
        raise ParacapError(
            f"The texts read from {system.name} are the references themselves. "
            f"It has texts under {first_few(map(repr, dict.fromkeys(system.unsure_between)))}.",
            "Rename the one that holds the model's texts to prediction.",
        )


def _training_texts(training: TextsOrPath | None, references: TextSet) -> list[str] | None:
    records = (references if training is None else read_texts(training, "training texts")).records
    train_split = [record.text for record in records if record.split == "train"]
    return train_split or (None if training is None else [record.text for record in records])


def _style(aligned: Aligned, training_texts: list[str] | None) -> dict[str, dict[str, float]]:
    # One reference an image, since counts of distinct words are comparable only over as many paragraphs.
    writers = dict(zip(("predictions", "against"), aligned.systems, strict=False))
    writers["references"] = [texts[0] for texts in aligned.references]
    return {writer: describe(paragraphs, training_texts) for writer, paragraphs in writers.items()}


def _empty_texts(aligned: Aligned) -> list[str]:
    """They are probably accidents, and are scored as they are, since the COCO tools would."""
    sides = {"prediction": list(zip(*aligned.systems, strict=True)), "reference": list(map(tuple, aligned.references))}
    warnings = []
    for side, texts_by_image in sides.items():
        pairs = zip(aligned.images, texts_by_image, strict=True)
        if images := [image for image, texts in pairs if not all(map(str.strip, texts))]:
            warnings.append(f"A {side} is empty: {first_few(images)}.")
    return warnings


def _comparison(ours: Scores, theirs: Scores) -> dict[str, Any]:
    differences = ours.difference_from(theirs)
    return {
        **theirs.overall,
        "differences": {name: difference.value for name, difference in differences.items()},
        "difference_intervals": {name: list(difference.interval) for name, difference in differences.items()},
    }


def _per_image(scores: Scores, images: list[str]) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [{"image": image, **dict.fromkeys(scores.overall)} for image in images]
    for name, values in scores.per_image.items():
        for row, value in zip(rows, values.tolist(), strict=True):
            row[name] = value
    return rows
