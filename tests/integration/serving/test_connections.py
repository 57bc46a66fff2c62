"""Uploads that have not ended, and clients that are slow or leave."""

import http.client
import json
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from colour_service import FORM, LAST, PART, HeldEncoder, png, until

from paracap.serving import server, uploads


def begin(client, sent, length=None):
    """A request whose body has not ended. With no `length` it is chunked, so its size is not known ahead."""
    connection = http.client.HTTPConnection("127.0.0.1", client.port, timeout=120)
    framing = {"Content-Length": length} if length else {"Transfer-Encoding": "chunked"}
    connection.putrequest("POST", "/caption")
    for header in (FORM | framing).items():
        connection.putheader(*header)
    connection.endheaders()
    connection.send(sent if length else b"%x\r\n%b\r\n" % (len(sent), sent))
    return closing(connection)


def test_limits_are_enforced_before_the_body_ends(start):
    client = start(max_request_mb=0.01, max_photos=2)
    three = (PART + png("red") + b"\r\n") * 3 + PART
    for sent, length, limit in [
        (PART, 10_001, "0.01 MB"),
        (PART + bytes(10_000), None, "0.01 MB"),
        (three, 9000, "2 ph"),
    ]:
        with begin(client, sent, length) as connection:
            answer = connection.getresponse()
            assert answer.status == 413
            assert f"limit of {limit}" in json.load(answer)["error"]
    full = (PART + png("red")).ljust(10_000 - len(LAST)) + LAST
    assert client.post("/caption", headers=FORM, content=full).status_code == 200
    assert client.caption("red", "blue").status_code == 200
    # A client that reads nothing until it has sent everything still gets the answer.
    assert client.caption(bytes(5_000_000)).status_code == 413


def test_a_full_service_says_when_to_come_back(start, monkeypatch):
    client = start(max_requests=2)
    encoder, body = HeldEncoder(client, monkeypatch), PART + png("blue") + LAST
    with ThreadPoolExecutor(2) as pool, begin(client, body[:-1], len(body)) as late:
        admitted = [pool.submit(client.says) for _ in range(2)]
        until(lambda: client.metric("paracap_requests_in_progress") == 2)
        busy = client.caption("red")
        assert (busy.status_code, busy.headers["Retry-After"]) == (429, "1")
        late.send(body[-1:])
        assert late.getresponse().status == 429
        assert client.get("/ready").status_code == 200
        encoder.open.set()
    assert [*(it.result() for it in admitted), client.says()] == ["A red cup."] * 3


def test_unfinished_uploads_share_a_limit_on_memory(start):
    client = start(max_request_mb=0.001)
    with ExitStack() as held:
        for _ in range(8):
            held.enter_context(begin(client, PART.ljust(999), 1000))
        assert client.get("/ready").status_code == 200
        assert client.caption("red").status_code == 429
    until(lambda: client.metric("paracap_requests_total", status="499") == 8)
    assert client.says() == "A red cup."


def test_unfinished_uploads_keep_nobody_out_and_may_still_finish(start):
    client, body = start(max_requests=2), PART + png("blue") + LAST
    with ExitStack() as held:
        slow = [held.enter_context(begin(client, body[:100], len(body))) for _ in range(5)]
        assert client.says() == "A red cup."
        for connection in slow:
            connection.send(body[100:])
            assert json.load(connection.getresponse())[0]["paragraph"] == "A blue cup."


@pytest.mark.parametrize(("sent", "drip"), [(0, 0), (0, 1), (10**7, 1000)])
def test_an_upload_that_stalls_or_trickles_is_cut_off(start, monkeypatch, sent, drip):
    monkeypatch.setattr(uploads, "STALL_SECONDS", 0.3)
    with begin(start(), PART + bytes(sent), 6 * 10**7) as connection:
        until(lambda: select.select([connection.sock], [], [], 0)[0] or connection.send(bytes(drip)))
        assert connection.getresponse().status == 408


def test_a_slow_but_steady_upload_outlasts_every_deadline(start, monkeypatch):
    monkeypatch.setattr(uploads, "STALL_SECONDS", 2)
    monkeypatch.setattr(server, "CLIENT_SECONDS", 2)
    with begin(start(), PART + png("blue")) as connection:
        for chunk in [*[bytes(1000)] * 25, LAST, b""]:
            time.sleep(0.1)
            connection.send(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        assert json.load(connection.getresponse())[0]["paragraph"] == "A blue cup."


def is_cut(connection, drip):
    try:
        connection.send(drip)
    except BlockingIOError:
        pass
    except ConnectionError:
        return True
    return False


@pytest.mark.parametrize(
    ("sent", "drip"),
    [
        (b"GET /health HTTP/1.1\r\nHost: localhost\r\nSlow: ", b"x"),
        (b"POST /caption HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999\r\n\r\n", b"x"),
        (b"", b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n" * 500),
    ],
    ids=["slow headers", "the rest of a refused body", "answers that are never read"],
)
def test_a_client_that_keeps_the_service_waiting_is_cut_off(start, monkeypatch, sent, drip):
    monkeypatch.setattr(server, "CLIENT_SECONDS", 0.3)
    with socket.create_connection(("127.0.0.1", start().port)) as connection:
        connection.sendall(sent)
        connection.setblocking(False)
        until(lambda: is_cut(connection, drip))


def test_idle_connections_make_way_for_new_ones_and_a_request_at_work_stays(start, monkeypatch):
    monkeypatch.setattr(server, "MAX_WAITING", 3)
    client = start(max_requests=2)
    encoder, address = HeldEncoder(client, monkeypatch), ("127.0.0.1", client.port)
    with ThreadPoolExecutor(1) as pool, ExitStack() as held:
        working = pool.submit(client.says)
        assert encoder.reached.wait(120)
        idle = [held.enter_context(socket.create_connection(address, timeout=60)) for _ in range(6)]
        assert [connection.recv(1) for connection in idle[:3]] == [b""] * 3
        assert client.get("/ready").status_code == 200
        encoder.open.set()
    assert working.result() == "A red cup."


def test_the_photos_of_a_client_that_left_are_dropped(start, monkeypatch):
    client = start()
    encoder, body = HeldEncoder(client, monkeypatch), PART + png("blue") + LAST
    with ThreadPoolExecutor(1) as pool:
        stays = pool.submit(client.says)
        assert encoder.reached.wait(120)
        with begin(client, body, len(body)):
            until(lambda: encoder.queued() == 1)
        until(lambda: client.metric("paracap_requests_total", status="499"))
        encoder.open.set()
    assert stays.result() == client.says() == "A red cup."
    assert client.metric("paracap_batch_photos_sum") == 2
