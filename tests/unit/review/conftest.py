import pytest
from colour_service import checked_bundle, colour_bundle  # noqa: F401
from review_shop import Shop

from paracap.inference.captioner import Captioner


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


@pytest.fixture(scope="session")
def cups(colour_bundle):  # noqa: F811
    return Captioner(colour_bundle("cup"), "shop/1")


@pytest.fixture(scope="session")
def hats(colour_bundle):  # noqa: F811
    return Captioner(colour_bundle("hat"), "shop/2")


@pytest.fixture
def checked(checked_bundle):  # noqa: F811
    return Captioner(checked_bundle, "shop/3")
