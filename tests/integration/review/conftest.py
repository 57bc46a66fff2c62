import socket
import threading

import pytest
from colour_service import checked_bundle, colour_bundle  # noqa: F401
from review_shop import Shop
from visiting import visit  # noqa: F401

from paracap.review.app import create_app
from paracap.serving.access import Access
from paracap.serving.server import create_server


class Server:
    """It keeps its port from one start to the next."""

    def __init__(self, shop):
        self._shop, self.port = shop, 0

    def start(self, captioner, path=None, token="", is_drafted=True):
        self.service = self._shop.service(captioner, path, is_drafted)
        self._server = create_server(create_app(self.service, Access("127.0.0.1", token)), 64)
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self._thread = threading.Thread(target=self._server.run, args=[[listener]])
        self._thread.start()
        return self

    def stop(self):
        self._server.should_exit = True
        self._thread.join()


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


@pytest.fixture
def server(shop):
    yield (server := Server(shop))
    server.stop()
