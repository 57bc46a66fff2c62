"""What n-gram scores hide: a system can score well while it repeats itself, breaks off, or says the same of all."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from paracap.text.ptb import tokenize

_CLOSERS = "\"'”’»)]"
_LAST_MARKS = tuple(".!?…。！？؟।")

# People leave out the space after a full stop, so a capital will do in its place, unless it follows an initial.
_SENTENCE_BREAK = re.compile(rf"[.!?…؟।](?:[{re.escape(_CLOSERS)}]*\s|(?<=[a-z]{{2}}.)(?=[A-Z]))|[。！？]")


def describe(paragraphs: Sequence[str], training_texts: Iterable[str] | None = None) -> dict[str, float]:
    """Describe one paragraph for each photo. Words are the scorer's, and shares run from 0 to 1.

    - `mean_words`
    - `distinct_words`, `distinct_bigrams`, `distinct_4grams`: counted over all the paragraphs
    - `repeats_sentence`: the share of paragraphs that hold the same sentence twice
    - `ends_mid_sentence`: the share that lack a closing full stop or the like
    - `overlap_between_photos`: the share of a paragraph's 4-grams that another, picked at random, has too
    - `copies_training`: the share that equal a training text word for word; only if those are given
    """
    words = [tokenize(paragraph) for paragraph in paragraphs]
    fourgrams = [set(_ngrams(text, 4)) for text in words]
    paragraphs_with = Counter(chain.from_iterable(fourgrams))
    description = {
        "mean_words": _mean([len(text) for text in words]),
        "distinct_words": len(set(chain.from_iterable(words))),
        "distinct_bigrams": len(set(chain.from_iterable(_ngrams(text, 2) for text in words))),
        "distinct_4grams": len(paragraphs_with),
        "repeats_sentence": _mean([_repeats_sentence(paragraph) for paragraph in paragraphs]),
        "ends_mid_sentence": _mean([_ends_mid_sentence(paragraph) for paragraph in paragraphs]),
        "overlap_between_photos": _overlap(paragraphs_with, len(paragraphs)),
    }
    if training_texts is not None:
        known = {" ".join(tokenize(text)) for text in training_texts}
        description["copies_training"] = _mean([" ".join(text) in known for text in words])
    return description


def _ngrams(words: list[str], order: int) -> Iterable[tuple[str, ...]]:
    return zip(*(words[offset:] for offset in range(order)), strict=False)


def _repeats_sentence(paragraph: str) -> bool:
    sentences = [tuple(words) for words in map(tokenize, _SENTENCE_BREAK.split(paragraph)) if words]
    return len(set(sentences)) < len(sentences)


def _ends_mid_sentence(paragraph: str) -> bool:
    return not paragraph.rstrip().rstrip(f"{_CLOSERS} ").endswith(_LAST_MARKS)


def _overlap(paragraphs_with: Counter[tuple[str, ...]], paragraphs: int) -> float:
    """Exact over every pair of paragraphs: a 4-gram that `k` of them have is shared by `k · (k - 1)` ordered pairs."""
    shared = sum(count * (count - 1) for count in paragraphs_with.values())
    return shared / (paragraphs_with.total() * (paragraphs - 1)) if shared else 0.0


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else 0.0
