import pytest
from colour_service import Calls, checked_bundle, colour_bundle, start  # noqa: F401
from starlette.testclient import TestClient


class Client(Calls, TestClient):
    pass


@pytest.fixture
def connect_to():
    return lambda app, _limits: Client(app, base_url="http://127.0.0.1")
