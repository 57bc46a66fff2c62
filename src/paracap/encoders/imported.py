"""Fill the store from features that were extracted elsewhere, matched to the photos by name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from paracap.core.errors import ParacapError, first_few
from paracap.core.escape import printable
from paracap.core.files import value_digest
from paracap.core.items import Item, Photo
from paracap.core.progress import working
from paracap.core.settings.schema import FeatureSettings
from paracap.data.names import fold, stem
from paracap.encoders.store import stored_photos, write_store
from paracap.inference.encoder import Regions
from paracap.inference.imported import ImportedEncoder, Row, find_feature_files, list_entries, origin, read_features
from paracap.inference.manifest import ImportedInfo, files_digest

# COCO's photos are named COCO_val2014_000000000042.jpg or 000000000042.jpg, and their features 42.
_NUMBER = re.compile(r"(?:coco_[a-z]+\d{4}_)?0*(\d+)")


def import_features(settings: FeatureSettings, items: Sequence[Item], store: Path) -> ImportedInfo:
    """Write the store, and return the description that stands for the encoder."""
    source, photos = Path(settings.encoder), stored_photos(items)
    with working("Listing the features"):
        entries = _match(source, photos)
    vectors, boxes = read_features(entries[0][0])
    info = ImportedInfo(
        name=source.name,
        revision=None,
        trained_on=settings.trained_on,
        regions=settings.regions,
        width=vectors.shape[1],
        has_boxes=boxes is not None,
        features_digest="",
    )
    encoder = ImportedEncoder(store, info)
    write_store(store, (_read_one(encoder, found) for found in entries), len(photos))
    digest = value_digest([files_digest(sorted(store.glob("*.npy"))), [photo.digest for photo in photos]])
    return info.model_copy(update={"features_digest": digest})


def _match(source: Path, photos: Sequence[Photo]) -> list[list[Row | Path]]:
    """For each photo, the one or more places that hold its features."""
    named: dict[str, str] = {}
    for photo in photos:
        if (other := named.setdefault(_key(photo.image), photo.image)) != photo.image:
            raise ParacapError(
                f"Features are found by a photo's name, which does not tell {other} from {photo.image}.",
                "Rename one of them, and its features.",
            )
    found: dict[str, list[Row | Path]] = defaultdict(list)
    for file in find_feature_files(source):
        for entry in list_entries(file):
            found[_key(entry.id if isinstance(entry, Row) else entry.stem)].append(entry)
    if missing := [image for key, image in named.items() if key not in found]:
        spare = first_few((printable(key) for key in found if key not in named), 3) or "nothing else"
        raise ParacapError(
            f"{source} has no features for {len(missing):,} of the {len(named):,} photos: {first_few(missing)}. "
            f"It has them for {spare}.",
            "A row's image_id, or an npz file's name, must be the photo's name. Add them, or leave those photos out.",
        )
    return [found[_key(photo.image)] for photo in photos]


def _key(name: str) -> str:
    folded = fold(stem(re.split(r"[/\\]", name)[-1]))
    return number[1] if (number := _NUMBER.fullmatch(folded)) else folded


def _read_one(encoder: ImportedEncoder, entries: Sequence[Row | Path]) -> Regions:
    """Files that overlap give a photo more than once, which is harmless only if they agree."""
    first, *others = map(encoder.read, entries)
    for entry, other in zip(entries[1:], others, strict=True):
        if not all(map(np.array_equal, first.named().values(), other.named().values())):
            raise ParacapError(
                f"One photo has different features in {origin(entries[0])} and in {origin(entry)}.",
                "Remove one of them.",
            )
    return first
