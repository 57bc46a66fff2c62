"""Put each group of photos in train, val or test.

A split that the data gives wins. Any other group is placed by a hash of its name, or of what its largest photo shows.
Neither depends on the rest of the data, so adding unrelated photos moves none that are already there.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from paracap.core.errors import ParacapError
from paracap.core.items import SPLITS, Item, Split, in_split
from paracap.core.settings.schema import DataSettings
from paracap.data.checks import Checked
from paracap.data.duplicates.texts import cluster_texts
from paracap.data.groups import Row, group_rows
from paracap.data.records import Fault, Record
from paracap.text.vocabulary import Vocabulary
from paracap.text.words import split_words

# Near-duplicates that join more photos than both of these go to train, since they would swamp val or test.
HUGE_GROUP_PHOTOS, HUGE_GROUP_SHARE = 50, 0.1
# With more groups than this on one coarse hash, as in mock-ups of one mug, it would put too many in one split.
MAX_GROUPS_A_HASH = 5
# The default of gate.min_photos. No stage may depend on the gate's settings.
GATE_PHOTOS = 30


class Division(NamedTuple):
    photos: list[Item]
    set_aside: dict[Record, Fault]  # Rows that would put one photo in two splits.
    leaks: list[Fault]  # Photos that the data holds out, though it gives a near-duplicate to train.


def split_photos(checked: Checked, settings: DataSettings) -> Division:
    _require_one_split_a_group(checked.usable)
    placed = _place_rows(checked, settings)
    photos, set_aside = [], {}
    for digest, (first, *others) in checked.by_content.items():
        (home, group), texts = placed[first], [first.text]
        for record in others:
            if (split := placed[record][0]) == home:
                texts.append(record.text)
            else:
                problem = f"{record.image} would be in {split}, but {first.origin} has that photo in {home}"
                set_aside[record] = Fault(record.origin, problem)
        photos.append(
            Item.of_photo(first.image, digest, home, tuple(texts), checked.appearances[digest].fingerprint, group)
        )
    return Division(_reserve_for_gate(photos), set_aside, list(_leaks(photos, checked)))


def _require_one_split_a_group(records: list[Record]) -> None:
    first: dict[str, Record] = {}
    for record in records:
        if record.group and record.split and (other := first.setdefault(record.group, record)).split != record.split:
            raise ParacapError(
                f"The group {record.group!r:.60} is given to two splits:"
                f" {other.split} ({other.origin}) and {record.split} ({record.origin}).",
                "Give all its rows one split, or leave their split blank. If its column does not name things that"
                " must stay together, rename that column, or name another in data.group.",
            )


def _place_rows(checked: Checked, settings: DataSettings) -> dict[Record, tuple[Split, str]]:
    """Each row's split, and its group's id."""
    # Data that names no val split still needs photos to choose the best epoch on.
    val_from_train = not any(record.split == "val" for record in checked.usable)
    huge = max(HUGE_GROUP_PHOTOS, HUGE_GROUP_SHARE * len(checked.by_content))
    placed = {}
    for rows, group in _with_ids(group_rows(checked)):
        point = int(group[:16], 16) / 2**64
        is_one_named_group = rows[0].record.group and len({row.record.group for row in rows}) == 1
        drawn: Split = "val" if point < settings.val_share else "test" if point >= 1 - settings.test_share else "train"
        if len({row.digest for row in rows}) > huge and not is_one_named_group:
            drawn = "train"
        for row, given in zip(rows, _given_splits(rows), strict=True):
            is_taken_for_val = given == "train" and val_from_train and drawn == "val"
            placed[row.record] = (drawn if given is None or is_taken_for_val else given), group
    return placed


def _with_ids(groups: list[list[Row]]) -> Iterator[tuple[list[Row], str]]:
    """The id is the hash that places the group."""
    # The largest photo stands for its group, so that adding smaller copies moves nothing.
    largest = [max((row.appearance for row in rows), key=lambda it: (it.pixels, it.coarse_hash, it)) for rows in groups]
    uses = Counter(it.coarse_hash for it in largest)
    for rows, photo in zip(groups, largest, strict=True):
        by_photo = photo.coarse_hash if uses[photo.coarse_hash] <= MAX_GROUPS_A_HASH else photo.fingerprint
        key = min((f"group:{row.record.group}" for row in rows if row.record.group), default=by_photo)
        # Groups that share a coarse hash share a split, and the second half tells them apart.
        yield rows, _hash(key) + _hash(photo.fingerprint)


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:16]


def _given_splits(rows: list[Row]) -> list[Split | None]:
    """A blank one follows its photo's other rows, then its named group, then its near-duplicates."""
    given = [row for row in reversed(rows) if row.record.split]
    of_photo = {row.digest: row.record.split for row in given}
    of_name = {row.record.group: row.record.split for row in given if row.record.group}
    of_any = min(filter(None, of_photo.values()), key=SPLITS.index, default=None)
    return [it.record.split or of_photo.get(it.digest) or of_name.get(it.record.group or "") or of_any for it in rows]


def _reserve_for_gate(photos: list[Item]) -> list[Item]:
    """The gate needs photos that chose nothing. Where test has too few, it gets half of val's groups too."""
    if len(in_split(photos, "test")) >= GATE_PHOTOS or len(in_split(photos, "val")) < 2 * GATE_PHOTOS:
        return photos
    reserved = [replace(it, reserved=True) if it.split == "val" and int(it.group[15], 16) % 2 else it for it in photos]
    return reserved if sum(item.is_for_tuning for item in reserved) > 1 else photos


def _leaks(photos: list[Item], checked: Checked) -> Iterator[Fault]:
    trained = {item.group: item for item in reversed(in_split(photos, "train"))}
    for item in photos:
        if item.split != "train" and (twin := trained.get(item.group)):
            origin = checked.by_content[item.photo.digest][0].origin
            yield Fault(
                origin, f"{item.photo.image} is in {item.split}, but its photo or text is like {twin.photo.image}'s"
            )


def unpaired_texts(checked: Checked, photos: list[Item]) -> list[str]:
    """The texts without a photo that training may read: none of another split, or tied to a held-out photo."""
    held_out = [record for item in photos if item.split != "train" for record in checked.by_content[item.photo.digest]]
    held_out += [record for record in checked.unpaired if record.split in ("val", "test")]
    groups, texts = {it.group for it in held_out if it.group}, {tuple(split_words(it.text)) for it in held_out}
    labels = cluster_texts(it.text for it in [*held_out, *checked.unpaired]).tolist()
    held_out_labels = set(labels[: len(held_out)])
    return [
        it.text
        for it, label in zip(checked.unpaired, labels[len(held_out) :], strict=True)
        if not (it.group in groups or label in held_out_labels or tuple(split_words(it.text)) in texts)
    ]


def require_trainable(photos: list[Item], vocabulary: Vocabulary, settings: DataSettings) -> None:
    # CIDEr is 0 on a single photo, and the wrong-image control needs a second one.
    for split in ("train", "val"):
        count, groups = len(in_split(photos, split)), len({item.group for item in photos})
        if count < 2:
            grouped = f" They form only {groups:,} groups, by name or as near-duplicates." * (groups < len(photos))
            raise ParacapError(
                f"The {split} split has {count} of the {len(photos):,} photos, and it needs at least 2.{grouped}",
                "Add photos or groups, change data.val_share, or give each row a split in a column named split.",
            )
    if not vocabulary.words:
        raise ParacapError(
            f"No word occurs {settings.min_word_count} times in the training texts.",
            "Add data, or lower data.min_word_count.",
        )
