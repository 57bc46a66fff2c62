import pytest

from paracap.inference.captioner import open_encoder


@pytest.fixture(scope="module")
def photos(tiny_photos):
    return tiny_photos


@pytest.fixture(scope="module")
def encoder(exported_encoder):
    return open_encoder(exported_encoder)
