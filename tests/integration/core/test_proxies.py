import os
import socket

import httpx
import pytest
import requests

from paracap.core.environment import keep_loopback_off_proxies


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {name: it for name, it in os.environ.items() if "proxy" not in name.lower()})


@pytest.mark.parametrize(("name", "scheme"), [("HTTP_PROXY", "http"), ("http_proxy", "http"), ("ALL_PROXY", "socks5")])
def test_both_http_libraries_reach_loopback_past_a_proxy(webhook, name, scheme):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        os.environ[name] = f"{scheme}://127.0.0.1:{closed.getsockname()[1]}"
        keep_loopback_off_proxies()
        for library, host in ((httpx, "127.0.0.1"), (httpx, "localhost"), (requests, "127.0.0.1")):
            assert library.post(f"http://{host}:{webhook.server_port}", json={}).status_code == 200


@pytest.mark.parametrize(
    ("given", "exempt"),
    [
        ({}, None),
        ({"https_proxy": "proxy:3128", "no_proxy": "*"}, "*"),
        ({"https_proxy": "proxy:3128", "NO_PROXY": ".corp, localhost"}, ".corp,localhost,127.0.0.1,::1"),
    ],
)
def test_the_users_own_exceptions_stay(given, exempt):
    os.environ.update(given)
    for _ in range(2):
        keep_loopback_off_proxies()
        assert os.environ.get("no_proxy") == exempt
