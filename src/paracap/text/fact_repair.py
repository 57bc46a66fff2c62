"""Take out of a finished text what its item's fields do not allow.

A search that is barred from "100%" leaves its path, and invents something that no rule sees: "a blend of wool". So a
claim with no true one to take its place is written, and removed here.
"""

import regex

from paracap.text.content_words import content_words
from paracap.text.facts import Claim, Facts
from paracap.text.sentences import split_sentences

# A longer "sentence" is a list whose line breaks were lost, and too much to drop for one entry.
MOST_DROPPED_WORDS = 40
_NEXT_WORD, _REST_OF_COMPOUND = regex.compile(r" ?(\p{L}+)"), regex.compile(r"(?:-\w+)* *")


def repair(facts: Facts, text: str) -> str:
    """A fault that cannot be mended costs its sentence. If that is all there is, it costs only its own words."""
    while faults := facts.faults(text := mend(facts, text)):
        text = _without_sentence(text, faults[0]) or _without_claim(text, _with_introducer(facts, text, faults[0]))
    return text


def mend(facts: Facts, text: str) -> str:
    """Make the changes that leave a sentence whole: the item's own brand for another, and no false modifier."""
    text = " ".join(text.split())
    for fault in reversed(facts.faults(text)):
        if facts.table.is_brand(fault) and facts.typed_brands:
            text = text[: fault.start] + facts.typed_brands[0] + text[fault.end :]
        elif (after := _NEXT_WORD.match(text, fault.end)) and _modifies(facts, fault, after[1]):
            text = _without_claim(text, fault)
    return text


def may_be_dropped(sentence: str) -> bool:
    return len(sentence.split()) <= MOST_DROPPED_WORDS


def _modifies(facts: Facts, fault: Claim, word: str) -> bool:
    """As in "80% cotton", or before a word that names the item: "the Zala shirt", "an oak napkin"."""
    _, claimed, unit = fault.wording
    if claimed[0].isdigit():
        return unit == "%"
    return facts.is_fault_anywhere(fault) and bool(content_words(word) & content_words(" ".join(facts.fields.values())))


def _with_introducer(facts: Facts, text: str, claim: Claim) -> Claim:
    """So that "a shirt from Acme is" leaves "a shirt is"."""
    before = claim.wording[0]
    if (
        facts.table.is_brand(claim)
        and before in facts.table.introducers
        and text.endswith(f"{before} ", 0, claim.start)
    ):
        return claim._replace(start=claim.start - len(before) - 1)
    return claim


def _without_sentence(text: str, claim: Claim) -> str | None:
    end = 0
    for sentence in split_sentences(text):
        start = text.index(sentence, end)
        if (end := start + len(sentence)) > claim.start:
            return (text[:start] + text[end:].lstrip()).strip() if may_be_dropped(sentence) else None
    return None


def _without_claim(text: str, claim: Claim) -> str:
    before, after = text[: claim.start], _REST_OF_COMPOUND.sub("", text[claim.end :], count=1)
    after = after if before else after.lstrip(".,;: ")
    if not after[:1].isalnum():
        return before.rstrip() + (after.removeprefix(",") if before.endswith(", ") else after)
    is_first = before.rstrip()[-1:] in ("", ".", "!", "?", "•")
    return before + (after[0].upper() if is_first else after[0]) + after[1:]
