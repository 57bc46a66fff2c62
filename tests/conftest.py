import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("PARACAP_TEST_DATA"):
        pytest.skip("PARACAP_TEST_DATA does not name a folder of real data sets (see docs/contributing.md)")
    return Path(os.environ["PARACAP_TEST_DATA"]).resolve()
