"""Divide a sentence between its item's fields and a checker, which sees no brand, material or size in a photo."""

from paracap.text.content_words import content_words
from paracap.text.facts import Facts

# They introduce a field's value, and claim nothing themselves.
_INTRODUCING = content_words("made crafted designed comes available measures weighs fabric wide long high tall deep")
_CLEANING = content_words("wash washable launder bleach iron wipe clean tumble wring dishwasher")
_CARE = _CLEANING | content_words(
    """
    care machine hand gentle delicate cycle cold cool warm lukewarm hot water degrees low medium heat temperature
    mild detergent soap softener use using avoid soak scrub brush rinse separately similar dark colours inside reverse
    dry line flat drip hang air shade direct directly sunlight damp soft cloth spot remove dirt dust safe recommended
    steam garment print embroidery embellishment design
    """
)
CARE_SHARE = 2 / 3  # Of a sentence's content words.


def question(facts: Facts, sentence: str) -> str | float:
    """Its support if the fields settle that. Otherwise the part of it that they leave to the photo."""
    claims = list(facts.claims(sentence))
    if any(it.verdict == "contradicted" and facts.is_fault_anywhere(it) for it in claims):
        return 0.0
    rest = sentence
    for claim in reversed(claims):
        if claim.is_allowed and facts.table.bonds.get(claim.field or "") != "first":  # A checker sees colours.
            rest = rest[: claim.start] + rest[claim.end :]
    said = content_words(rest) - _INTRODUCING - content_words(" ".join(facts.fields))
    is_given = bool(said) or any(claim.verdict == "given" for claim in claims)
    if is_given and said <= content_words(" ".join(facts.fields.values())):
        return 1.0
    return " ".join(rest.split()) if content_words(rest) else sentence


def is_about_care(sentence: str) -> bool:
    """Whether it only says how to look after the item, which no photo shows."""
    words = {word for part in sentence.split("/") for word in content_words(part) if word.isalpha()}
    return bool(words & _CLEANING) and len(words & _CARE) >= CARE_SHARE * len(words)
