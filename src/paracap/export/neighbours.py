"""Put the training texts into a bundle, with the means to find those that suit a photo."""

from collections.abc import Sequence
from pathlib import Path

from paracap.data.dataset import Photo, training_texts
from paracap.features.matching import AT_ONCE, fit_matcher
from paracap.features.store import Store
from paracap.runtime.encoder import Regions
from paracap.runtime.neighbours import write_neighbours
from paracap.runtime.streams import batched
from paracap.text.vocabulary import Vocabulary

# Each photo is compared with every text, so a larger data set is thinned to about this many.
MOST_TEXTS = 100_000


def export_neighbours(
    file: Path, vocabulary: Vocabulary, photos: Sequence[Photo], unpaired: Sequence[str], store: Store | Regions
) -> None:
    """`store` has a row for each of `photos`."""
    every = 1 + (len(training_texts(photos)) + len(unpaired)) // MOST_TEXTS
    rows = [row for row, photo in enumerate(photos) if photo.split == "train"][::every]
    pairs = [(number, text) for number, row in enumerate(rows) for text in photos[row].texts]
    texts = [vocabulary.encode(text) for text in (*(text for _, text in pairs), *unpaired[::every])]
    matcher = fit_matcher(map(store.take, batched(rows, AT_ONCE)), [number for number, _ in pairs], texts)
    write_neighbours(file, matcher, texts)
