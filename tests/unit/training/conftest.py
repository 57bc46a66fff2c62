import numpy as np
import pytest

from paracap.core.items import Item
from paracap.core.settings.schema import TebSettings
from paracap.data.dataset import training_texts
from paracap.inference.encoder import Regions
from paracap.text.vocabulary import Vocabulary
from paracap.training.corpus import Corpus
from paracap.training.teb import fit_bank

TEXTS = ["A red car stands here.", "Some blue tent is over there.", "One yellow ball lies still.", "That house is old."]


@pytest.fixture(scope="session")
def corpus():
    """Four kinds of photo, each with its own vector and its own paragraph."""
    photos = [Item.of_photo(f"{n}.jpg", str(n), "train" if n < 64 else "val", (TEXTS[n % 4],)) for n in range(72)]
    vectors = np.eye(4)[np.arange(72) % 4, None] + np.random.default_rng(0).normal(0, 0.05, (72, 3, 4))
    regions = Regions(vectors.astype(np.float16), np.zeros((72, 3, 4), np.float32), np.ones((72, 3), bool))
    texts = training_texts(photos)
    return Corpus(photos, regions, fit_bank(texts, TebSettings(size=4)), Vocabulary.build(texts, 1))
