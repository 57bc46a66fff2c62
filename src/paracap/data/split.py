"""Put each photo in train, val or test.

A split that the data gives wins. Any other photo is placed by a hash of its group's name, or of its own bytes if it
has no group. Neither depends on the rest of the data, so adding photos moves none that are already there.
"""

import hashlib

from paracap.data.checks import Checked
from paracap.data.dataset import Photo
from paracap.data.records import Fault, Record, Split
from paracap.errors import ParacapError
from paracap.settings.schema import DataSettings
from paracap.text.vocabulary import Vocabulary
from paracap.text.words import split_words


def split_photos(
    by_content: dict[str, list[Record]], settings: DataSettings
) -> tuple[list[Photo], dict[Record, Fault]]:
    """The photos, and the rows set aside because they would put one photo in two splits."""
    records = [record for copies in by_content.values() for record in copies]
    of_group = {record.group: record.split for record in reversed(records) if record.group and record.split}
    # Data that names no val split still needs photos to choose the best epoch on.
    val_from_train = not any(record.split == "val" for record in records)

    def place(key: str, given: Split | None) -> Split:
        point = int.from_bytes(hashlib.sha256(key.encode()).digest()[:8]) / 2**64
        if given is not None:
            return "val" if given == "train" and val_from_train and point < settings.val_share else given
        if point < settings.val_share:
            return "val"
        return "test" if point >= 1 - settings.test_share else "train"

    photos, clashes = [], {}
    for digest, copies in by_content.items():
        # A row that leaves the split or the group blank takes the one that the photo's other rows give.
        given = next((record.split for record in copies if record.split), None)
        group = next((record.group for record in copies if record.group), None)
        places = []
        for record in copies:
            own_group = record.group or group
            key = f"group:{own_group}" if own_group else digest
            places.append(place(key, record.split or given or of_group.get(own_group or "")))
        texts = []
        for record, split in zip(copies, places, strict=True):
            if split == places[0]:
                texts.append(record.text)
            else:
                problem = f"{record.image} would be in {split}, but {copies[0].origin} has that photo in {places[0]}"
                clashes[record] = Fault(record.origin, problem)
        photos.append(Photo(copies[0].image, digest, places[0], tuple(texts)))
    return photos, clashes


def unpaired_texts(checked: Checked, photos: list[Photo]) -> list[str]:
    """The texts without a photo that training may read: none of another split, or tied to a held-out photo."""
    held_out = [record for photo in photos if photo.split != "train" for record in checked.by_content[photo.digest]]
    held_out += [record for record in checked.unpaired if record.split in ("val", "test")]
    groups, texts = {it.group for it in held_out if it.group}, {tuple(split_words(it.text)) for it in held_out}
    return [it.text for it in checked.unpaired if it.group not in groups and tuple(split_words(it.text)) not in texts]


def require_trainable(photos: list[Photo], vocabulary: Vocabulary, settings: DataSettings) -> None:
    # CIDEr is 0 on a single photo, and the wrong-image control needs a second one.
    for split in ("train", "val"):
        count = sum(photo.split == split for photo in photos)
        if count < 2:
            raise ParacapError(
                f"The {split} split has {count} of the {len(photos):,} photos, and it needs at least 2.",
                "Add photos or groups, change data.val_share, or give each row a split in a column named split.",
            )
    if not vocabulary.words:
        raise ParacapError(
            f"No word occurs {settings.min_word_count} times in the training texts.",
            "Add data, or lower data.min_word_count.",
        )
