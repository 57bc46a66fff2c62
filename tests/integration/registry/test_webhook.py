import socket
import threading
import time
from email.utils import formatdate

import pytest

from paracap.registry import webhook as hook


@pytest.fixture
def waits(monkeypatch):
    """The seconds that would have been slept."""
    waits, sleep, ours = [], time.sleep, threading.current_thread()
    monkeypatch.setattr(time, "sleep", lambda it: waits.append(it) if threading.current_thread() is ours else sleep(it))
    return waits


@pytest.mark.parametrize(
    ("answers", "tries", "told"), [([503, 429], 3, True), ([404], 1, False), ([500] * 3, 3, False)]
)
def test_one_that_fails_is_tried_again_and_never_named(webhook, waits, capsys, answers, tries, told):
    webhook.heard[:], webhook.answers[:] = [], answers
    assert hook.notify("failure", "shop", "It broke.") == told
    said = capsys.readouterr().err
    assert (len(webhook.heard), "was not told" in said, "secret" in said) == (tries, not told, False)


def test_it_waits_as_it_is_asked_to_for_up_to_a_minute(webhook, waits, monkeypatch):
    handler, asked = webhook.RequestHandlerClass, iter(["7", formatdate(time.time() + 86400, usegmt=True), "0"])
    end = handler.end_headers
    monkeypatch.setattr(handler, "end_headers", lambda it: (it.send_header("Retry-After", next(asked)), end(it)))
    webhook.answers[:] = [429, 503]
    assert hook.notify("failure", "shop", "It broke.")
    assert waits == [7, 60]


def test_a_password_in_an_error_is_not_passed_on(webhook):
    hook.notify("failure", "shop", "No answer from https://me:hush@mlflow.test/api.")
    assert webhook.heard[-1]["message"] == "No answer from https://mlflow.test/api."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("http_proxy", f"{scheme}://CLOSED") for scheme in ("socks5", "socks", "http")),
        *((hook.ADDRESS, it) for it in ("http://CLOSED/secret", "secret", "ftp://CLOSED/secret", "http://[/secret")),
    ],
)
def test_no_proxy_or_address_makes_it_raise_or_show_the_address(
    webhook, waits, monkeypatch, capsys, caplog, name, value
):
    with socket.socket() as closed:  # Bound, so that nobody else has the port, and not listening.
        closed.bind(("127.0.0.1", 0))
        for exempt in ("no_proxy", "NO_PROXY") if name == "http_proxy" else ():
            monkeypatch.delenv(exempt, raising=False)
        monkeypatch.setenv(name, value.replace("CLOSED", f"127.0.0.1:{closed.getsockname()[1]}"))
        assert not hook.notify("failure", "shop", "It broke.")
    said = capsys.readouterr().err + caplog.text
    assert ("was not told" in said, "secret" in said) == (True, False)
