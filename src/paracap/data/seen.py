"""Recognise photos and texts that a model has seen, from hashes alone, so that a registry need not hold them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from paracap.core.files import value_digest
from paracap.core.items import Item
from paracap.data.duplicates import cluster_photos, long_text_words
from paracap.text.words import split_words


@dataclass(frozen=True)
class SeenData:
    digests: frozenset[str] = frozenset()
    fingerprints: frozenset[str] = frozenset()

    @classmethod
    def of(cls, items: Sequence[Item], unpaired: Iterable[str] = ()) -> Self:
        texts = [*unpaired, *(text for item in items for text in item.references if long_text_words(text))]
        digests = [*map(_text_digest, texts), *(digest for item in items for digest in _photo_digests(item))]
        return cls(frozenset(digests), frozenset(_fingerprints(items)))

    @classmethod
    def from_json(cls, stored: dict[str, list[str]]) -> Self:
        return cls(frozenset(stored["digests"]), frozenset(stored["fingerprints"]))

    def to_json(self) -> dict[str, list[str]]:
        return {"digests": sorted(self.digests), "fingerprints": sorted(self.fingerprints)}

    def __or__(self, other: "SeenData") -> "SeenData":
        return SeenData(self.digests | other.digests, self.fingerprints | other.fingerprints)

    def unseen(self, items: Sequence[Item]) -> list[Item]:
        """Give it all of the data, since one photo or text that was seen rules out its whole group."""
        fingerprints = [*sorted(self.fingerprints), *_fingerprints(items)]
        labels = cluster_photos(fingerprints).tolist()
        seen_labels = set(labels[: len(self.fingerprints)])
        copies = {fingerprint for fingerprint, label in zip(fingerprints, labels, strict=True) if label in seen_labels}
        seen_groups = {
            item.group
            for item in items
            if not copies.isdisjoint(_fingerprints([item]))
            or not self.digests.isdisjoint([*_photo_digests(item), *map(_text_digest, item.references)])
        }
        return [item for item in items if item.group not in seen_groups]


def _fingerprints(items: Sequence[Item]) -> list[str]:
    return [photo.fingerprint for item in items for photo in item.photos if photo.fingerprint]


def _photo_digests(item: Item) -> list[str]:
    """A file that keeps its name and its text is the same photo, even if it has been cropped or retouched."""
    named = (value_digest([photo.image, text]) for photo in item.photos for text in item.references)
    return [*(photo.digest for photo in item.photos), *named]


def _text_digest(text: str) -> str:
    return value_digest(split_words(text))
