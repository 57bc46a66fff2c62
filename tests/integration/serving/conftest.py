"""Real services on loopback."""

import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from colour_service import Calls, add_version, checked_bundle, colour_bundle, png, start, until  # noqa: F401
from visiting import visit  # noqa: F401

from paracap.serving.server import create_server


class Client(Calls, httpx.Client):
    def __init__(self, port):
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False, verify=False)
        self.port = port


@pytest.fixture
def connect_to():
    @contextmanager
    def serving(app, limits):
        server, listener = create_server(app, limits.max_requests), socket.create_server(("127.0.0.1", 0))
        thread = threading.Thread(target=server.run, args=[[listener]])
        with Client(listener.getsockname()[1]) as client:
            thread.start()
            yield client
        server.should_exit = True
        thread.join()

    return serving


@pytest.fixture(scope="session")
def photo():
    return png


@pytest.fixture
def launch(tmp_path):
    """The command itself."""
    with ExitStack() as stack:

        def launch(folder, *arguments, **environment):
            log = tmp_path / "serve.log"
            command = [sys.executable, "-m", "paracap", "serve", "--port", "0", "--set", "serve.poll_seconds=0.1"]
            # `connect` leaves its own number of retries in this process's environment.
            inherited = {
                name: it for name, it in os.environ.items() if not name.startswith(("PARACAP_", "MLFLOW_HTTP"))
            }
            with log.open("w") as file:
                process = subprocess.Popen([*command, *arguments], cwd=folder, env=inherited | environment, stderr=file)
            stack.callback(process.wait)
            stack.callback(process.kill)
            address = re.compile(r"Listening on http://127\.0\.0\.1:(\d+)\n")
            until(lambda: address.search(log.read_text()) or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            client = stack.enter_context(Client(int(address.search(log.read_text())[1])))
            client.process, client.log = process, log
            return client

        yield launch
