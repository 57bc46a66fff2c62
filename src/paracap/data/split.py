"""Group the rows that must stay together, and put each group in train, val or test.

A split that the data gives wins. Any other group is placed by a hash of its name, or of what its largest photo shows.
Neither depends on the rest of the data, so adding unrelated photos moves none that are already there.
An approved draft is never held out, or the scores would favour the model that wrote it.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from paracap.core.errors import ParacapError
from paracap.core.items import SPLITS, Item, Photo, Split, Text, in_split
from paracap.core.settings.schema import DataSettings
from paracap.data.checks import Checked
from paracap.data.duplicates import cluster_photos, cluster_texts, clusters
from paracap.data.records import Issue, Record
from paracap.text.vocabulary import Vocabulary
from paracap.text.words import split_words

# Near-duplicates that join more photos than both of these go to train, since they would swamp val or test.
HUGE_GROUP_PHOTOS, HUGE_GROUP_SHARE = 50, 0.1
# With more groups than this on one coarse hash, as in mock-ups of one mug, it would put too many in one split.
MAX_GROUPS_A_HASH = 5
# The default of gate.min_photos. No stage may depend on the gate's settings.
GATE_PHOTOS = 30


class SplitResult(NamedTuple):
    items: list[Item]
    rejected: dict[Record, Issue]  # Rows that would put one photo, or one item, in two splits.
    leaks: list[Issue]  # Photos that the data holds out, though it gives a near-duplicate to train.


def split_items(checked: Checked, settings: DataSettings) -> SplitResult:
    """Make an item of each product and lone photo. Those with one main photo are one item, with all their texts."""
    _require_one_split_a_group(checked.usable)
    # A model's stock phrases would join groups, so people's texts are placed as if there were no approved drafts.
    placed = _place_rows(_without_approved(checked), settings)
    placed |= dict(_place_approved(checked, placed))
    usable = [row for row in checked.usable if row in placed]
    rejected = dict(_clashes(usable, placed))
    products: dict[str | Record, list[Record]] = defaultdict(list)
    for row in usable:
        if row not in rejected:
            products[row.item or row].append(row)
    by_main_photo = defaultdict(list)
    for rows in products.values():
        by_main_photo[rows[0].digest].append(rows)
    items = [_item(own, *placed[own[0][0]], checked) for own in by_main_photo.values()]
    return SplitResult(_reserve_for_gate(items), rejected, list(_leaks(items, checked)))


def _item(products: list[list[Record]], split: Split, group: str, checked: Checked) -> Item:
    photos: dict[str, Photo] = {}
    for row in chain(*products):
        photos.setdefault(row.digest, Photo(row.image, row.digest, checked.hashes[row.digest].fingerprint))
    described = [row for rows in products for row in rows if row.image == rows[0].image]
    if any(row.item for row in described):  # A product's variants repeat its text. Two people may give one caption.
        wordings: dict[str, Record] = {}
        for row in described:
            wordings.setdefault(" ".join(row.text.split()), row)
        written = list(wordings.values())
    else:
        written = described
    fields: dict[str, str] = {}
    for row in described:
        fields |= {name: value for name, value in (row.fields or {}).items() if name not in fields}
    # The title of the 55 cm ball is no fact for the text about the 75 cm one, which has the same photo.
    disputed = {name for row in written for name, value in (row.fields or {}).items() if value != fields[name]}
    fields = {name: value for name, value in fields.items() if name not in disputed}
    texts = tuple(Text(row.text, row.author, row.model, row.status, row.draft) for row in written)
    return Item(products[0][0].image, tuple(photos.values()), fields, texts, split, group)


def _clashes(rows: list[Record], placed: dict[Record, tuple[Split, str]]) -> Iterator[tuple[Record, Issue]]:
    """The first row to name a photo, or an item, decides its split."""
    first: dict[tuple[str, str], Record] = {}
    for row in rows:
        keys, split = [("photo", row.digest), *([("item", row.item)] if row.item else [])], placed[row][0]
        if key := next((key for key in keys if placed[first.get(key, row)][0] != split), None):
            other = f"{first[key].origin} has that {key[0]} in {placed[first[key]][0]}"
            yield row, Issue(row.origin, f"{row.image} would be in {split}, but {other}")
        else:
            first |= {key: row for key in keys if key not in first}


def _require_one_split_a_group(rows: list[Record]) -> None:
    first: dict[str, Record] = {}
    for row in rows:
        if row.group and row.split and (other := first.setdefault(row.group, row)).split != row.split:
            raise ParacapError(
                f"The group {row.group!r:.60} is given to two splits:"
                f" {other.split} ({other.origin}) and {row.split} ({row.origin}).",
                "Give all its rows one split, or leave their split blank. If its column does not name things that"
                " must stay together, rename that column, or name another in data.group.",
            )


def _place_rows(checked: Checked, settings: DataSettings) -> dict[Record, tuple[Split, str]]:
    """Each row's split, and its group's id."""
    # Data that names no val split still needs photos to choose the best epoch on.
    val_from_train = not any(row.split == "val" for row in checked.usable)
    huge = max(HUGE_GROUP_PHOTOS, HUGE_GROUP_SHARE * len(checked.by_digest))
    placed = {}
    for rows, group in _with_ids(_group_rows(checked), checked):
        point = int(group[:16], 16) / 2**64
        is_one_named_group = rows[0].group and len({row.group for row in rows}) == 1
        drawn: Split = "val" if point < settings.val_share else "test" if point >= 1 - settings.test_share else "train"
        if len({row.digest for row in rows}) > huge and not is_one_named_group:
            drawn = "train"
        for row, given in zip(rows, _given_splits(rows), strict=True):
            is_taken_for_val = given == "train" and val_from_train and drawn == "val"
            placed[row] = (drawn if given is None or is_taken_for_val else given), group
    return placed


def _without_approved(checked: Checked) -> Checked:
    usable, by_digest = [row for row in checked.usable if row.status != "approved"], defaultdict(list)
    for row in usable:
        by_digest[row.digest].append(row)
    return Checked(by_digest, {digest: checked.hashes[digest] for digest in by_digest}, usable)


def _place_approved(
    checked: Checked, placed: dict[Record, tuple[Split, str]]
) -> Iterator[tuple[Record, tuple[Split, str]]]:
    """They go to train. One is left out if its group has a held-out text, which training on it would leak."""
    if len(placed) < len(checked.usable):
        for rows, group in _with_ids(_group_rows(checked), checked):
            places = [placed[row] for row in rows if row in placed]
            if all(split == "train" for split, _ in places):
                yield from ((row, min(places, default=("train", group))) for row in rows if row not in placed)


def describe_approved(checked: Checked, items: list[Item]) -> str:
    """Blank if there is no approved draft."""
    trained = {photo.digest for item in in_split(items, "train") for photo in item.photos if _has_approved(item)}
    approved = {row.item or row: row.digest in trained for row in checked.usable if row.status == "approved"}
    left_out = len(approved) - sum(approved.values())
    said = f"Approved drafts, which only train: {len(approved) - left_out:,}." if approved else ""
    return said + f" Left out, since they are like a held-out item: {left_out:,}." * bool(left_out)


def _has_approved(item: Item) -> bool:
    return any(text.status == "approved" for text in item.texts)


def _group_rows(checked: Checked) -> list[list[Record]]:
    """Rows are joined by their item, by a named group, and by near-duplicate photos or texts."""
    rows = [row for rows in checked.by_digest.values() for row in rows]
    hashes = checked.hashes.values()
    labels = cluster_photos([it.fingerprint for it in hashes], [it.thumbnail for it in hashes])
    keys = (
        [row.item for row in rows],
        [row.group for row in rows],
        np.repeat(labels, [*map(len, checked.by_digest.values())]).tolist(),
        cluster_texts(row.text for row in rows).tolist(),
    )
    links = np.array([link for own in keys for link in _links(own)], np.intp)
    groups = defaultdict(list)
    for label, row in zip(clusters(len(rows), links.reshape(-1, 2)).tolist(), rows, strict=True):
        groups[label].append(row)
    return list(groups.values())


def _links(keys: Iterable[Hashable | None]) -> list[tuple[int, int]]:
    """Each row, paired with the first that has its key."""
    first: dict[Hashable, int] = {}
    return [(first[key], row) for row, key in enumerate(keys) if key is not None and first.setdefault(key, row) != row]


def _with_ids(groups: list[list[Record]], checked: Checked) -> Iterator[tuple[list[Record], str]]:
    """The id is the hash that places the group."""
    # The largest photo stands for its group, so that adding smaller copies moves nothing.
    photos = ([checked.hashes[row.digest] for row in rows] for rows in groups)
    largest = [max(own, key=lambda it: (it.pixels, it.coarse_hash, it)) for own in photos]
    uses = Counter(it.coarse_hash for it in largest)
    for rows, photo in zip(groups, largest, strict=True):
        by_photo = photo.coarse_hash if uses[photo.coarse_hash] <= MAX_GROUPS_A_HASH else photo.fingerprint
        key = min((f"group:{row.group}" for row in rows if row.group), default=by_photo)
        # Groups that share a coarse hash share a split, and the second half tells them apart.
        yield rows, "".join(hashlib.sha256(half.encode()).hexdigest()[:16] for half in (key, photo.fingerprint))


def _given_splits(rows: list[Record]) -> list[Split | None]:
    """A blank one follows its photo's other rows, then its named group, then its near-duplicates."""
    given = [row for row in reversed(rows) if row.split]
    of_photo = {row.digest: row.split for row in given}
    of_name = {row.group: row.split for row in given if row.group}
    of_any = min(filter(None, of_photo.values()), key=SPLITS.index, default=None)
    return [row.split or of_photo.get(row.digest) or of_name.get(row.group or "") or of_any for row in rows]


def _reserve_for_gate(items: list[Item]) -> list[Item]:
    """The gate needs photos that chose nothing. Where test has too few, it gets half of val's groups too."""
    if len(in_split(items, "test")) >= GATE_PHOTOS or len(in_split(items, "val")) < 2 * GATE_PHOTOS:
        return items
    reserved = [replace(it, reserved=True) if it.split == "val" and int(it.group[15], 16) % 2 else it for it in items]
    return reserved if sum(item.is_for_tuning for item in reserved) > 1 else items


def _leaks(items: list[Item], checked: Checked) -> Iterator[Issue]:
    trained = {item.group: item for item in reversed(in_split(items, "train"))}
    for item in items:
        if item.split != "train" and (twin := trained.get(item.group)):
            origin = checked.by_digest[item.photo.digest][0].origin
            yield Issue(origin, f"{item.id} is in {item.split}, but its photo or text is like {twin.id}'s")


def unpaired_texts(checked: Checked, items: list[Item]) -> list[str]:
    """The texts without a photo that training may read: none of another split, or tied to a held-out photo."""
    photos = (photo for item in items if item.split != "train" for photo in item.photos)
    held_out = [row for photo in photos for row in checked.by_digest[photo.digest]]
    held_out += [row for row in checked.unpaired if row.split in ("val", "test")]
    groups, texts = {row.group for row in held_out if row.group}, {tuple(split_words(row.text)) for row in held_out}
    labels = cluster_texts(row.text for row in [*held_out, *checked.unpaired]).tolist()
    held_out_labels = set(labels[: len(held_out)])
    return [
        row.text
        for row, label in zip(checked.unpaired, labels[len(held_out) :], strict=True)
        if not (row.group in groups or label in held_out_labels or tuple(split_words(row.text)) in texts)
    ]


def require_trainable(items: list[Item], vocabulary: Vocabulary, settings: DataSettings) -> None:
    # CIDEr is 0 on a single photo, and the wrong-image control needs a second one.
    for split in ("train", "val"):
        count, groups = len(in_split(items, split)), len({item.group for item in items})
        if count < 2:
            grouped = f" They form only {groups:,} groups, by name or as near-duplicates." * (groups < len(items))
            raise ParacapError(
                f"The {split} split has {count} of the {len(items):,} photos, and it needs at least 2.{grouped}",
                "Add photos or groups, change data.val_share, or give each row a split in a column named split.",
            )
    if not vocabulary.words:
        raise ParacapError(
            f"No word occurs {settings.min_word_count} times in the training texts.",
            "Add data, or lower data.min_word_count.",
        )
