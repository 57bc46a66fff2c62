"""How often reviewers accept a model's drafts, and how much they change them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

import regex
from gensim.similarities.fastss import editdist
from scipy.stats import binomtest

from paracap.data.drafts import checksum
from paracap.data.markup import plain_text
from paracap.data.reviews import Decision
from paracap.text.words import UNSPACED_SCRIPTS

MAX_WORDS = 1000  # The most that gensim compares.
# The words of `checksum`, except that each character is one in a script without spaces.
_WORD = regex.compile(rf"(?V1)(?=[\w&&[{UNSPACED_SCRIPTS}]])\X|[\w--[{UNSPACED_SCRIPTS}]]+")


class Outcome(NamedTuple):
    """What became of one draft."""

    time: datetime  # Of the first decision on it.
    sampled: bool
    accepted: bool
    distance: float


def edit_distance(draft: str, text: str) -> float:
    """The Levenshtein distance in words, over the longer text's length. A rejection, which has no text, gives 1."""
    letters: dict[str, str] = {}  # gensim compares strings, so each distinct word becomes a letter.

    def spell(prose: str) -> str:
        words = _WORD.findall(plain_text(prose).casefold())[:MAX_WORDS]
        return "".join(letters.setdefault(word, chr(len(letters))) for word in words)

    before, after = spell(draft), spell(text)
    return editdist(before, after) / max(len(before), len(after), 1)


def outcomes(histories: Iterable[Sequence[Decision]]) -> dict[str, list[Outcome]]:
    """For each model, oldest first. A history is one item's decisions that are not undone."""
    by_model = defaultdict(list)
    for history in histories:
        for model, decisions in _by_draft(history):
            first, last = decisions[0], decisions[-1]
            accepted, distance = (False, 1.0) if last.action == "reject" else _compare(first.draft, last.text)
            by_model[model].append(Outcome(first.time, first.sampled, accepted, distance))
    return {model: sorted(found, key=lambda it: it.time) for model, found in by_model.items()}


def acceptance_metrics(found: Sequence[Outcome]) -> dict[str, float]:
    """Hard items are shown first, so only the sampled ones are a fair measure. Those of `all` are likely worse."""
    sampled = [it for it in found if it.sampled]
    result = {
        "decisions": len(found),
        "sampled": len(sampled),
        "all.acceptance": fmean(it.accepted for it in found),
        "all.edit_distance": fmean(it.distance for it in found),
    }
    if sampled:
        test = binomtest(sum(it.accepted for it in sampled), len(sampled))
        low, high = test.proportion_ci(method="wilson")
        result |= {"acceptance": test.statistic, "acceptance_low": low, "acceptance_high": high}
        result["edit_distance"] = fmean(it.distance for it in sampled)
    return result


def _by_draft(history: Sequence[Decision]) -> Iterator[tuple[str, list[Decision]]]:
    """Each model's draft once, with every decision on it or on the text that was made of it."""
    drafts: dict[tuple[str, str], list[Decision]] = {}
    current: list[Decision] = []
    for decision in history:
        if decision.model:
            current = drafts.setdefault((decision.model, decision.draft), [])
        elif not (current and checksum(decision.draft) == checksum(current[-1].text)):
            current = []  # A person's text from elsewhere says nothing of the model.
        current.append(decision)
    return ((model, decisions) for (model, _), decisions in drafts.items())


@lru_cache(maxsize=200_000)  # The review server counts the whole log again whenever it has grown.
def _compare(draft: str, text: str) -> tuple[bool, float]:
    return (True, 0.0) if draft == text or checksum(draft) == checksum(text) else (False, edit_distance(draft, text))
