"""Put the training texts into a bundle, with the means to find those that suit a photo."""

from collections.abc import Sequence
from pathlib import Path

from paracap.data.dataset import Photo, in_split
from paracap.features.cache import FeatureCache
from paracap.features.matching import fit_matcher
from paracap.runtime.captioner import Captioner
from paracap.runtime.neighbours import write_neighbours

# Each photo is compared with every text, so a larger data set is thinned to about this many.
MOST_TEXTS = 100_000


def export_neighbours(
    file: Path, bundle: Captioner, photos: Sequence[Photo], unpaired: Sequence[str], cache: FeatureCache
) -> None:
    photos = in_split(photos, "train")
    every = 1 + (sum(len(photo.texts) for photo in photos) + len(unpaired)) // MOST_TEXTS
    photos, unpaired = photos[::every], unpaired[::every]
    pairs = [(number, text) for number, photo in enumerate(photos) for text in photo.texts]
    texts = [bundle.vocabulary.encode(text) for text in (*(text for _, text in pairs), *unpaired)]
    matcher = fit_matcher(cache.batches(bundle.encoder, photos), [number for number, _ in pairs], texts)
    write_neighbours(file, matcher, texts)
