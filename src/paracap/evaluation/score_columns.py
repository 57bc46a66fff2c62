"""Tell a model's texts from the true ones, in a table of results that holds both."""

from collections.abc import Mapping, Sequence

import regex

from paracap.data.names import is_photo_name
from paracap.errors import ParacapError, first_few
from paracap.text.scored_words import tokenize

SAMPLE_ROWS = 50
FEWEST_WORDS = 3

Columns = Mapping[str, Sequence[object]]  # Some cells of each, by its name.

_TEXT = "(?:caption|description|paragraph|sentence|text)s?"
_PREDICTED = "(?:pred(?:s|ict|icted|ictions?)?|gen(?:erated|erations?)?|outputs?|hyp(?:s|othes[ie]s)?|candidates?)"
_TRUE = "(?:gts?|(?:ground)?truths?|true|gold|refs?|references?)"


def _names(marker: str, before_text: str) -> regex.Pattern[str]:
    """Such as blip_output, generated_caption and caption_pred, but not generated_at or output_path."""
    return regex.compile(rf"(?:.* )?(?:{marker}|(?:{marker}|{before_text})(?: .*)? ?{_TEXT})")


_PREDICTED_NAME, _TRUE_NAME = _names(_PREDICTED, "model|ai"), _names(_TRUE, "human|target")


def named_column(source: str, columns: Columns, predicted: bool) -> str | None:
    """The column whose name says that it holds the predictions, or else the references. None if no name does."""
    pattern = _PREDICTED_NAME if predicted else _TRUE_NAME
    found = [
        name
        for name, cells in columns.items()
        # A shop's "reference" is a product's code. A "prediction" is one even where the model wrote nothing.
        if pattern.fullmatch(_spaced(name)) and (_spaced(name) == "prediction" or _holds_prose(cells))
    ]
    if len(found) > 1:
        role = "predictions" if predicted else "references"
        raise ParacapError(f"In {source}, the {role} could be {first_few(map(repr, found))}.", "Keep one of those.")
    return found[0] if found else None


def possible_predictions(columns: Columns) -> list[str]:
    """Where no name tells, the columns between which there is a choice. Empty if there is none."""
    found = [name for name, cells in columns.items() if not _TRUE_NAME.fullmatch(_spaced(name)) and _holds_prose(cells)]
    return found if len(found) > 1 else []


def _spaced(name: str) -> str:
    return " ".join(regex.findall(r"\p{Lu}?\p{Ll}+|\p{Lu}+(?!\p{Ll})", name)).lower()


def _holds_prose(cells: Sequence[object]) -> bool:
    texts = [str(cell) for cell in cells if cell and isinstance(cell, str | list)]
    words = (sum(word[0].isalpha() for word in tokenize(text[:200])) for text in texts if not is_photo_name(text))
    return 2 * sum(count >= FEWEST_WORDS for count in words) > len(texts)
