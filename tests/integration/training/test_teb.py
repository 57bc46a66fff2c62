"""Doc2Vec. Not a unit test, because gensim starts a process to name the platform."""

import numpy as np

from paracap.core.settings.schema import TebSettings
from paracap.training.teb import fit_bank


def test_the_bank_is_standardised_repeatable_and_puts_like_texts_together():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"topic{n % 2}word{word}" for word in rng.integers(200, size=60)) for n in range(40)]
    bank = fit_bank(texts, TebSettings(size=8))
    np.testing.assert_array_equal(bank, fit_bank(texts, TebSettings(size=8)))
    np.testing.assert_allclose([bank.mean(0), bank.std(0)], [np.zeros(8), np.ones(8)], atol=1e-4)
    nearest = (np.linalg.norm(bank[:, None] - bank, axis=2) + np.eye(40) * 1e9).argmin(1)
    assert (nearest % 2 == np.arange(40) % 2).all()
