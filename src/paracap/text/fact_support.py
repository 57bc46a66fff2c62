"""Divide a sentence between its item's fields and a checker, which sees no brand, material or size in a photo."""

from paracap.text.content_words import content_words
from paracap.text.fact_learning import trigrams
from paracap.text.facts import Facts
from paracap.text.terms import read_terms

# They introduce a field's value, and claim nothing themselves.
_INTRODUCING = content_words("made crafted designed comes available measures weighs fabric wide long high tall deep")
BOILERPLATE_WORDS = 0.8  # The share of a sentence's words that must be.


def question(facts: Facts, sentence: str) -> str | float:
    """Its support if the fields settle that. Otherwise the part of it that they leave to the photo."""
    claims = list(facts.claims(sentence))
    # Whether a colour is the paragraph's first cannot be told from one sentence, and a checker sees colours.
    unseen = [it for it in claims if not it.field or facts.table.bonds[it.field] != "first"]
    if any(claim.verdict == "contradicted" for claim in unseen):
        return 0.0
    said = content_words(sentence) - _INTRODUCING - content_words(" ".join(facts.fields))
    if said and said <= content_words(" ".join(facts.fields.values())):
        return 1.0
    for claim in reversed(unseen):
        if claim.verdict == "given":
            sentence = sentence[: claim.start] + sentence[claim.end :]
    return " ".join(sentence.split())


def is_boilerplate(facts: Facts, sentence: str) -> bool:
    """Whether it is in words that the shop or the brand uses of item after item, as care instructions are."""
    words, runs = [term.text for term in read_terms(sentence)], facts.for_brand(facts.table.boilerplate)
    covered = {at + step for at, run in enumerate(trigrams(words)) if run in runs for step in range(len(run))}
    return bool(covered) and len(covered) >= BOILERPLATE_WORDS * len(words)
