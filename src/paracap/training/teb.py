"""The Text Embedding Bank: a Doc2Vec vector for each training paragraph."""

from collections.abc import Sequence

import numpy as np
from gensim.models.callbacks import CallbackAny2Vec
from gensim.models.doc2vec import Doc2Vec, TaggedDocument
from numpy.typing import NDArray

from paracap.core.progress import Advance, progress
from paracap.core.settings.schema import TebSettings
from paracap.text.words import split_words


def fit_bank(texts: Sequence[str], settings: TebSettings) -> NDArray[np.float32]:
    """[texts, size], with each column standardised.

    These are the vectors learned in fitting. Inferring them again would not repeat from one process to the next.
    """
    documents = [TaggedDocument(split_words(text), [row]) for row, text in enumerate(texts)]
    with progress("Fitting Doc2Vec", settings.epochs) as advance:
        model = Doc2Vec(
            documents,
            dm=0,  # The bag-of-words form, in which the vector alone must account for the paragraph's words.
            vector_size=settings.size,
            epochs=settings.epochs,
            min_count=1,
            seed=settings.seed,
            workers=1,  # More would make the result depend on thread timing.
            callbacks=[_EachEpoch(advance)],
        )
    vectors = model.dv.vectors
    return (vectors - vectors.mean(axis=0)) / np.maximum(vectors.std(axis=0), 1e-8)


class _EachEpoch(CallbackAny2Vec):  # type: ignore[misc]
    def __init__(self, advance: Advance) -> None:
        self.advance = advance

    def on_epoch_end(self, model: Doc2Vec) -> None:
        self.advance(1)
