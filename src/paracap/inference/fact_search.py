"""What checked decoding does differently for an item with fields."""

from collections.abc import Callable, Sequence

from paracap.text.fact_repair import may_be_dropped, mend
from paracap.text.fact_support import is_about_care, question
from paracap.text.facts import Facts

Support = Callable[[Sequence[str]], list[float]]


def with_fields(by_photo: Support, facts: Facts) -> Support:
    """The photo is asked only what the fields leave open."""

    def support(sentences: Sequence[str]) -> list[float]:
        questions = [question(facts, sentence) for sentence in sentences]
        answers = iter(by_photo([it for it in questions if isinstance(it, str)]))
        return [next(answers) if isinstance(it, str) else it for it in questions]

    return support


def for_search(support: Support, facts: Facts, least: float) -> Support:
    """Rates a candidate as it will be once repaired. No photo shows "Do not bleach", so that is given `least`."""

    def rating(sentence: str, value: float) -> float:
        if may_be_dropped(sentence) and any(map(facts.is_fault_anywhere, facts.claims(sentence))):
            return 0.0
        return max(value, least) if is_about_care(sentence) else value

    def rate(sentences: Sequence[str]) -> list[float]:
        mended = [mend(facts, it) for it in sentences]
        return list(map(rating, mended, support(mended)))

    return rate
