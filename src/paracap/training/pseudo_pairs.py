"""Let texts that have no photo teach the policy its language, by lending each the training photo that suits it best."""

from collections.abc import Iterator

import numpy as np

from paracap.encoders.matching import AT_ONCE, fit_matcher
from paracap.inference.backend import Ids
from paracap.inference.encoder import Regions
from paracap.inference.streams import batched
from paracap.training.corpus import Corpus


def lend_photos(corpus: Corpus) -> Ids:
    """For each unpaired text a photo, counted within the training split."""

    def photos() -> Iterator[Regions]:
        return map(corpus.regions.take, batched(corpus.rows("train"), AT_ONCE))

    pairs = [(photo, text) for photo, own in enumerate(corpus.references("train")) for text in own]
    texts = [corpus.vocabulary.encode(text) for text in (*(text for _, text in pairs), *corpus.unpaired)]
    matcher = fit_matcher(photos(), [photo for photo, _ in pairs], texts)
    lenders = np.concatenate([matcher.photo_vectors(batch) for batch in photos()])
    starts = range(len(pairs), len(texts), AT_ONCE)
    return np.concatenate([(matcher.text_vectors[at : at + AT_ONCE] @ lenders.T).argmax(axis=1) for at in starts])
