"""Tell a model's texts from the true ones, in a table of results that holds both."""

from collections.abc import Mapping, Sequence

import regex

from paracap.core.errors import ParacapError, first_few
from paracap.data.names import is_photo_name
from paracap.text.scored_words import tokenize

SAMPLE_ROWS = 50

Columns = Mapping[str, Sequence[object]]  # Some cells of each, by its name.

_TEXT = "(?:caption|description|paragraph|sentence|text)s?"
_PREDICTED = "(?:pred(?:s|ict|icted|ictions?)?|gen(?:erated|erations?)?|outputs?|hyp(?:s|othes[ie]s)?|candidates?)"
_TRUE = "(?:gts?|(?:ground)?truths?|true|gold|refs?|references?)"
_FLAGS = frozenset({"true", "false", "yes", "no"})


def _names(marker: str, before_text: str) -> regex.Pattern[str]:
    """Such as blip_output, generated_caption and caption_pred, but not generated_at or output_path."""
    return regex.compile(rf"(?:.* )?(?:{marker}|(?:{marker}|{before_text})(?: .*)? ?{_TEXT})")


_PREDICTED_NAME, _TRUE_NAME = _names(_PREDICTED, "model|ai"), _names(_TRUE, "human|target")
# These have other meanings too: raw_output may be the caption before cleaning, and references a bibliography.
_DOUBTFUL_NAME = regex.compile(rf"(?!model |{_TEXT} ).+ outputs?|(?:.* )?ref(?:erence)?s?")
_USUAL_NAME = regex.compile(_TEXT)


def names_a_side(name: str, predicted: bool) -> bool:
    return (_PREDICTED_NAME if predicted else _TRUE_NAME).fullmatch(_spaced(name)) is not None


def named_column(source: str, columns: Columns, predicted: bool) -> str | None:
    """The column that holds the predictions, or else the references, where a name says so."""
    usual = [name for name, cells in columns.items() if _USUAL_NAME.fullmatch(_spaced(name)) and _has_words(cells, 1)]
    found = [name for name, cells in columns.items() if names_a_side(name, predicted) and _could_be(cells, predicted)]
    sure = [name for name in found if not _is_doubtful(name, columns[name])]
    if not sure and usual:
        is_catalogue = not predicted and list(map(_spaced, usual)) == ["description"]
        found = found and (usual if is_catalogue else usual + found)
    if len(found := sure or found) > 1:
        role, name = ("predictions", "prediction") if predicted else ("references", "ground_truth")
        raise ParacapError(
            f"In {source}, the {role} could be {first_few(map(repr, found))}.",
            f"Rename the right one to {name}, and remove any other of a like name.",
        )
    return found[0] if found else None


def text_columns(columns: Columns) -> list[str]:
    return [name for name, cells in columns.items() if _has_words(cells, 2)]


def _could_be(cells: Sequence[object], predicted: bool) -> bool:
    """A model may write one word, or none. A shop's "reference" is a product's code."""
    return (_has_words(cells, 1) or not any(cells)) if predicted else _has_words(cells, 2)


def _is_doubtful(name: str, cells: Sequence[object]) -> bool:
    # Only a table of results has a list of texts for each photo.
    return bool(_DOUBTFUL_NAME.fullmatch(_spaced(name))) and not any(isinstance(cell, list) for cell in cells)


def _spaced(name: str) -> str:
    return " ".join(regex.findall(r"\p{Lu}?\p{Ll}+|\p{Lu}+(?!\p{Ll})", name)).lower()


def _has_words(cells: Sequence[object], fewest: int) -> bool:
    """Whether most of the filled cells are texts of at least so many words."""
    filled = [cell for cell in cells if cell]
    texts = (str(cell) for cell in filled if isinstance(cell, str | list))
    words = (tokenize(text[:200]) for text in texts if not is_photo_name(text) and text.lower() not in _FLAGS)
    return 2 * sum(sum(word[0].isalpha() for word in text) >= fewest for text in words) > len(filled)
