"""What checked decoding does differently for an item with fields."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from paracap.inference.candidates import Candidates, Prefix
from paracap.inference.fact_filter import FactFilter
from paracap.text.fact_support import is_about_care, question
from paracap.text.facts import Facts

Support = Callable[[Sequence[str]], list[float]]


class SoundCandidates(Candidates):
    """Drops a sentence that the filter stopped in mid-claim, since a filter cannot take back "Case diameter:"."""

    def __init__(self, fact_filter: FactFilter, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._fact_filter = fact_filter

    def draw(self) -> Iterator[tuple[str, Prefix]]:
        overruled, any_sound = [], False
        for text, candidate in super().draw():
            if self._fact_filter.is_broken(0, candidate.tokens, len(self.paragraph.tokens)):
                self.reject(candidate)
                overruled.append((text, candidate))
            else:
                any_sound = True
                yield text, candidate
        if not (any_sound or self.paragraph.tokens):  # Every item gets a text.
            yield from overruled


def with_fields(by_photo: Support, facts: Facts) -> Support:
    """The photo is asked only what the fields leave open."""

    def support(sentences: Sequence[str]) -> list[float]:
        questions = [question(facts, sentence) for sentence in sentences]
        answers = iter(by_photo([it for it in questions if isinstance(it, str)]))
        return [next(answers) if isinstance(it, str) else it for it in questions]

    return support


def keeping_care(support: Support, least: float) -> Support:
    """For the search alone. No photo shows "Do not bleach", so it is kept, but its reported support stays as it is."""

    def raised(sentences: Sequence[str]) -> list[float]:
        rated = zip(sentences, support(sentences), strict=True)
        return [max(value, least) if is_about_care(sentence) else value for sentence, value in rated]

    return raised
