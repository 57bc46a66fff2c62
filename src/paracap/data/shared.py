"""Know a photo that many items share, such as a size chart, a logo or "no image". It shows none of them."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from posixpath import basename
from statistics import median_low
from typing import TypeVar

from paracap.data.duplicates import cluster_photos, cluster_texts
from paracap.data.names import stem, url_path
from paracap.data.records import Record
from paracap.text.words import split_words

# A photo is shared if it has over this many times as many items as the median photo, which usually has one.
MAX_ITEMS_A_PHOTO = 5
COMPARED_ITEMS = 500
VARIANT_SHARE = 0.5

# no_selection is what Magento writes for a product with no photo.
_PLACEHOLDER = re.compile(
    r"(?i)(?:woocommerce.)?placeholder|no.?(?:image|photo|picture)(?:.?available)?|no_selection"
    r"|(?:(?:image|photo).?)?(?:coming.?soon|not.?available)"
)

Key = TypeVar("Key", bound=Hashable)


def is_placeholder(name: str) -> bool:
    return _PLACEHOLDER.fullmatch(stem(basename(url_path(name) or name))) is not None


def shared_photos(items: Iterable[tuple[tuple[Key, ...], str]]) -> set[Key]:
    """Each item is its photos and its text. Those with the same photos and nearly the same text are one's variants."""
    users = defaultdict(list)
    for item in dict.fromkeys(items):
        for photo in set(item[0]):
            users[photo].append(item)
    most = MAX_ITEMS_A_PHOTO * median_low([*map(len, users.values())] or [1])

    def count(own: list[tuple[tuple[Key, ...], str]]) -> int:
        photos, texts = zip(*own[:COMPARED_ITEMS], strict=True)
        return len(set(zip(photos, cluster_texts(texts).tolist(), strict=True)))

    return {photo for photo, own in users.items() if len(own) > most and count(own) > most}


def shared_by_unrelated(items: Iterable[tuple[Iterable[Key], Mapping[str, str]]]) -> set[Key]:
    """For items with no text to tell them apart. Each is its photos and its fields."""
    users = defaultdict(list)
    for photos, fields in items:
        for photo in photos:
            users[photo].append(fields)
    return {photo for photo, own in users.items() if len(own) > MAX_ITEMS_A_PHOTO and not _are_variants(own)}


def _are_variants(items: Sequence[Mapping[str, str]]) -> bool:
    """Whether enough of their fields' words are common to all. Sizes and colours change a word or two."""
    words = [set(split_words(" ".join(fields.values()))) for fields in items]
    return len(set.intersection(*words)) >= VARIANT_SHARE * median_low(map(len, words))


def shared_records(records: Sequence[Record], fingerprints: dict[str, str]) -> set[Record]:
    """By what the photos hold, since a shop may store a chart again for each product. `fingerprints` is by digest."""
    items, groups = defaultdict(list), defaultdict(list)
    for record in records:
        if record.item:
            items[record.item].append(record)
        if record.group:
            groups[record.group].append(record)
    digests = set[str]()
    for owners in (items, groups):
        digests |= shared_photos(
            (tuple(dict.fromkeys(it.digest for it in own)), own[0].text) for own in owners.values()
        )

    # A main photo must be the very same file: mock-ups of one mug look like copies, and each shows its own item.
    further = [[it for it in own if it.digest != own[0].digest] for own in items.values()]
    compared = list(dict.fromkeys(record.digest for own in further for record in own))
    labels = dict(zip(compared, cluster_photos([fingerprints[it] for it in compared]).tolist(), strict=True))
    copies = shared_photos(
        ((own[0].digest, *dict.fromkeys(labels[it.digest] for it in others)), own[0].text)
        for own, others in zip(items.values(), further, strict=True)
    )
    return {it for it in records if it.digest in digests} | {
        it for own in further for it in own if labels[it.digest] in copies
    }
