"""Find a wrong brand that no list holds: a misspelling of the item's own, or other words in the brand's usual place.

A shop may write brands in small letters, so that no capital gives these away.
"""

from collections.abc import Collection, Iterable, Mapping
from difflib import SequenceMatcher

from paracap.text.terms import Term, phrase

LEAST_SIMILARITY = 0.85  # One wrong letter in seven. In a shorter name it makes another word, as "couch" for Coach.
LONGEST_SUFFIX = 2  # Letters that a plural may add: "watch" names an item of Watches, but "foot" none of Footwear.
# A few words after these, "from" leads to a harm and not to a maker: "keeps the shirt from creasing".
_PROTECTING = ("protect", "prevent", "shield", "guard", "keep", "stop", "save")
PROTECTED_TERMS = 4
_ARTICLES = ("the", "a", "an", "our")


class WrongBrandFinder:
    """For one item. Its `brands`, `cells` and `materials` are each a `phrase`, and the rest is from the `FactTable`."""

    def __init__(
        self,
        introducers: Mapping[str, Collection[str]],
        words: Collection[str],
        brands: Collection[str],
        cells: Iterable[str],
        materials: Collection[str],
    ) -> None:
        self._materials = materials
        self._introducers, self._words, self._brands, self._cells = introducers, words, brands, set(filter(None, cells))
        self._brand_words = {word for brand in brands for word in brand.split()}

    def length_at(self, text: str, terms: list[Term], at: int) -> int:
        """How many terms the wrong brand that begins here has, or 0."""
        if "".join(it.text for it in terms[at : at + 2]) in self._brands:  # "Levi's" is Levis.
            return 0
        if length := self._misspelt(terms, at):
            return length
        if not (self._is_introduced(text, terms, at) and self._is_unexpected(terms, at)):
            return 0
        is_begun = any(_is_alike(terms[at].text, brand.split()[0]) for brand in self._brands)
        if not (is_begun or self._names_item(terms[at - 2].text, terms[at - 1].text)):
            return 0
        end = at + 1
        while end < len(terms) and _is_joined(text, terms, end) and self._goes_on(terms[at : end + 1]):
            end += 1
        # A field's whole value may be a place of origin, and "organic linen" is a material.
        is_other_thing = phrase(terms[at:end]) in self._cells or terms[end - 1].text in self._materials
        return 0 if is_other_thing else end - at

    def _misspelt(self, terms: list[Term], at: int) -> int:
        for brand in self._brands:
            if brand[0] == terms[at].text[0]:
                name = terms[at : at + len(brand.split())]
                written = phrase(name)
                # The whole brand with an ending is a plural or a genitive.
                if written.startswith(brand) or all(it.text in self._words for it in name) or self._is_given(written):
                    continue
                if _is_alike(written, brand):
                    return len(name)
        return 0

    def _is_introduced(self, text: str, terms: list[Term], at: int) -> bool:
        if not (at >= 2 and terms[at - 1].text in self._introducers and _is_joined(text, terms, at)):
            return False
        before = terms[max(at - 1 - PROTECTED_TERMS, 0) : at - 2]
        return not any(_has_ending(term.text.removesuffix("ing"), verb) for term in before for verb in _PROTECTING)

    def _names_item(self, word: str, introducer: str) -> bool:
        """As in "shirt from", and not in "made from". A field's last word does so too, as a title's does."""
        nouns = (*self._introducers[introducer], *(cell.split()[-1] for cell in self._cells))
        return any(_has_ending(noun, word) or _has_ending(word, noun) for noun in nouns)

    def _is_unexpected(self, terms: list[Term], at: int) -> bool:
        """A word that the shop never uses, or the start of a style's name from the title."""
        word, pair = terms[at].text, terms[at : at + 2]
        if word in _ARTICLES or terms[at].unit is not None or self._is_given(phrase(terms[at - 1 : at + 1])):
            return False
        if not self._brands:  # Then the title may be all that gives it.
            return word not in self._words and not self._is_given(word)
        if word in self._brand_words:  # People shorten a long brand.
            return False
        return word not in self._words or (len(pair) == 2 and self._is_given(phrase(pair)))

    def _goes_on(self, name: list[Term]) -> bool:
        """An unknown word alone is not enough, since it may be the sentence's verb."""
        last = name[-1]
        is_of_brand = last.text in self._brand_words and last.text not in self._words
        return last.is_name or is_of_brand or self._is_given(phrase(name))

    def _is_given(self, written: str) -> bool:
        return any(f" {written} " in f" {cell} " for cell in self._cells)


def _has_ending(word: str, stem: str) -> bool:
    return len(stem) > LONGEST_SUFFIX and word.startswith(stem) and len(word) - len(stem) <= LONGEST_SUFFIX


def _is_alike(written: str, name: str) -> bool:
    return SequenceMatcher(None, written, name).ratio() >= LEAST_SIMILARITY


def _is_joined(text: str, terms: list[Term], at: int) -> bool:
    return text[terms[at - 1].end : terms[at].start] == " "
