"""What the service answers, and what it refuses."""

import http.client
import io
import json
import select
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest

from paracap.core.errors import ParacapError
from paracap.inference.manifest import ImportedInfo, read_manifest, write_manifest
from paracap.registry.following import Found
from paracap.serving import batcher, connections, uploads

FORM = {"Content-Type": "multipart/form-data; boundary=edge"}
PART = b'--edge\r\nContent-Disposition: form-data; name="images"; filename="a.png"\r\n\r\n'
LAST = b"\r\n--edge--\r\n"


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


class Gate:
    """Holds the model's encoder shut, so that requests queue behind it. It also makes the encoder fail on white."""

    def __init__(self, client, monkeypatch):
        self.reached, self.open = threading.Event(), threading.Event()
        encoder = client.service.follower.captioner.encoder
        encode = encoder.encode

        def held(photos):
            self.reached.set()
            assert self.open.wait(120)
            if any(pixels.min() == 255 for pixels in photos):
                raise ParacapError("White is too much.", "Send another colour.")
            return encode(photos)

        monkeypatch.setattr(encoder, "encode", held)
        self.queued = client.service._batcher._ready.qsize


def test_each_photo_gets_its_own_paragraph_or_error_in_order(start, photo):
    client = start()
    answer = client.caption("blue", b"not a photo", "red", photo("lime")[:50])
    assert answer.status_code == 200
    assert answer.json()[:3] == [
        {"image": "0.png", "paragraph": "A blue cup.", "model": "shop/1"},
        {
            "image": "1.png",
            "error": "The photo 1.png cannot be read: it is none of JPEG, PNG, WEBP, TIFF, BMP, GIF, AVIF, HEIC.",
        },
        {"image": "2.png", "paragraph": "A red cup.", "model": "shop/1"},
    ]
    assert "truncated" in answer.json()[3]["error"]
    assert [client.metric("paracap_photos_total", outcome=it) for it in ("captioned", "unreadable")] == [2, 2]
    assert client.metric("paracap_requests_total", status="200") == client.metric("paracap_request_seconds_count") == 1


def test_a_files_name_stays_text(start, photo):
    name = "../<b>café</b> {0} %s.png"
    assert start().post("/caption", files={"images": (name, photo("red"))}).json()[0]["image"] == name


def test_a_length_is_aimed_at_or_refused(start):
    client = start()
    expected = client.service.follower.captioner.caption(client.photo("red"), length=9)
    assert expected != ["A red cup."]
    assert [it["paragraph"] for it in client.caption("red", data={"length": "9"}).json()] == expected
    assert client.caption("red", data={"length": ""}).json()[0]["paragraph"] == "A red cup."
    for length in ("0", "31", "long", "2.5", "9" * 5000):
        assert client.caption("red", data={"length": length}).status_code == 422


def test_what_is_not_a_form_of_photos_is_refused_with_the_mend(start, photo):
    client = start()
    refusals = [
        (415, client.post("/caption", json={"images": ["a.png"]})),
        (415, client.post("/caption", files={"images": (None, f"{client.base_url}/health")})),
        (422, client.post("/caption", files={"image": ("a.png", photo("red"))})),
        (422, client.post("/caption", headers=FORM, content=b"--edge--\r\n")),
        (400, client.post("/caption", headers=FORM, content=b"nonsense")),
        (400, client.post("/caption", headers=FORM, content=PART + photo("red") + b"\r\n" + PART + photo("red"))),
        (400, client.post("/caption", headers={"Content-Type": "multipart/form-data"}, content=b"x")),
    ]
    for status, answer in refusals:
        assert answer.status_code == status
        assert "curl -F images=@photo.jpg" in answer.json()["mend"]
    unreadable = client.caption(b"", b"%PDF")
    assert (unreadable.status_code, [it["image"] for it in unreadable.json()]) == (415, ["0.png", "1.png"])
    assert client.get("/caption").status_code == 405
    assert client.metric("paracap_requests_in_progress") == 0


def test_limits_are_enforced_before_the_body_ends(start, photo):
    client = start(max_request_mb=0.01, max_photos=2)
    three = (PART + photo("red") + b"\r\n") * 3 + PART
    for sent, length, limit in [
        (PART, 10_001, "0.01 MB"),
        (PART + bytes(10_000), None, "0.01 MB"),
        (three, 9000, "2 ph"),
    ]:
        with begin(client, sent, length) as connection:
            answer = connection.getresponse()
            assert answer.status == 413
            assert f"limit of {limit}" in json.load(answer)["error"]
    full = (PART + photo("red")).ljust(10_000 - len(LAST)) + LAST
    assert client.post("/caption", headers=FORM, content=full).status_code == 200
    assert client.caption("red", "blue").status_code == 200
    # A client that reads nothing until it has sent everything still gets the answer.
    assert client.caption(bytes(5_000_000)).status_code == 413


def test_a_photo_with_too_many_pixels_is_never_decoded(start, photo, monkeypatch):
    client, decoded = start(max_megapixels=0.01), []
    encoder = client.service.follower.captioner.encoder
    monkeypatch.setattr(encoder, "read", lambda it, read=encoder.read: decoded.append(it) or read(it))
    large, largest_allowed = photo("red", (101, 100)), photo("red", (100, 100))
    assert client.caption(large).status_code == 413
    answers = client.caption(large, largest_allowed).json()
    assert "limit of 0.01 million pixels" in answers[0]["error"]
    assert answers[1]["paragraph"] == "A red cup."
    assert decoded == [largest_allowed]


def test_large_photos_are_decoded_one_at_a_time(start, photo, monkeypatch):
    monkeypatch.setattr(batcher, "READERS", 4)
    client, together, met = start(max_megapixels=0.01), threading.Barrier(2), []
    encoder, patience = client.service.follower.captioner.encoder, 120

    def read(content, read=encoder.read):
        try:
            met.append(together.wait(patience) >= 0)
        except threading.BrokenBarrierError:
            met.append(False)
        return read(content)

    monkeypatch.setattr(encoder, "read", read)
    client.caption(*[photo("red", (50, 50))] * 2)
    patience = 0.5
    client.caption(*[photo("red", (51, 50))] * 2)
    assert met == [True, True, False, False]


def test_a_full_service_says_when_to_come_back(start, photo, until, monkeypatch):
    client = start(max_requests=2)
    gate, body = Gate(client, monkeypatch), PART + photo("blue") + LAST
    with ThreadPoolExecutor(2) as pool, begin(client, body[:-1], len(body)) as late:
        admitted = [pool.submit(client.says) for _ in range(2)]
        until(lambda: client.metric("paracap_requests_in_progress") == 2)
        busy = client.caption("red")
        assert (busy.status_code, busy.headers["Retry-After"]) == (429, "1")
        late.send(body[-1:])
        assert late.getresponse().status == 429
        assert client.get("/ready").status_code == 200
        gate.open.set()
    assert [*(it.result() for it in admitted), client.says()] == ["A red cup."] * 3


def test_unfinished_uploads_share_a_limit_on_memory(start, until):
    client = start(max_request_mb=0.001)
    with ExitStack() as held:
        for _ in range(8):
            held.enter_context(begin(client, PART.ljust(999), 1000))
        assert client.get("/ready").status_code == 200
        assert client.caption("red").status_code == 429
    until(lambda: client.metric("paracap_requests_total", status="499") == 8)
    assert client.says() == "A red cup."


def test_unfinished_uploads_keep_nobody_out_and_may_still_finish(start, photo):
    client, body = start(max_requests=2), PART + photo("blue") + LAST
    with ExitStack() as held:
        slow = [held.enter_context(begin(client, body[:100], len(body))) for _ in range(5)]
        assert client.says() == "A red cup."
        for connection in slow:
            connection.send(body[100:])
            assert json.load(connection.getresponse())[0]["paragraph"] == "A blue cup."


@pytest.mark.parametrize(("sent", "drip"), [(0, 0), (0, 1), (10**7, 1000)])
def test_an_upload_that_stalls_or_trickles_is_cut_off(start, until, monkeypatch, sent, drip):
    monkeypatch.setattr(uploads, "STALL_SECONDS", 0.3)
    with begin(start(), PART + bytes(sent), 6 * 10**7) as connection:
        until(lambda: select.select([connection.sock], [], [], 0)[0] or connection.send(bytes(drip)))
        assert connection.getresponse().status == 408


def test_a_slow_but_steady_upload_outlasts_every_deadline(start, photo, monkeypatch):
    monkeypatch.setattr(uploads, "STALL_SECONDS", 2)
    monkeypatch.setattr(connections, "CLIENT_SECONDS", 2)
    with begin(start(), PART + photo("blue")) as connection:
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
def test_a_client_that_keeps_the_service_waiting_is_cut_off(start, until, monkeypatch, sent, drip):
    monkeypatch.setattr(connections, "CLIENT_SECONDS", 0.3)
    with socket.create_connection(("127.0.0.1", start().port)) as connection:
        connection.sendall(sent)
        connection.setblocking(False)
        until(lambda: is_cut(connection, drip))


def test_idle_connections_make_way_for_new_ones_and_a_request_at_work_stays(start, monkeypatch):
    monkeypatch.setattr(connections, "MAX_WAITING", 3)
    client = start(max_requests=2)
    gate, address = Gate(client, monkeypatch), ("127.0.0.1", client.port)
    with ThreadPoolExecutor(1) as pool, ExitStack() as held:
        working = pool.submit(client.says)
        assert gate.reached.wait(120)
        idle = [held.enter_context(socket.create_connection(address, timeout=60)) for _ in range(6)]
        assert [connection.recv(1) for connection in idle[:3]] == [b""] * 3
        assert client.get("/ready").status_code == 200
        gate.open.set()
    assert working.result() == "A red cup."


def test_concurrent_requests_share_a_search_and_not_a_failure(start, until, monkeypatch):
    client = start()
    gate, colours = Gate(client, monkeypatch), ["red", "green", "blue"] * 4
    with ThreadPoolExecutor(16) as pool:
        first = pool.submit(client.caption, "red")
        assert gate.reached.wait(120)
        white, longer = pool.submit(client.caption, "white"), pool.submit(client.caption, "red", data={"length": "9"})
        others = pool.map(client.caption, colours)
        until(lambda: gate.queued() == 14)
        gate.open.set()
    assert [it.json()[0]["paragraph"] for it in (first.result(), *others)] == [
        f"A {it} cup." for it in ["red", *colours]
    ]
    assert longer.result().json()[0]["paragraph"].startswith("A red cup. A")
    assert (white.result().status_code, white.result().json()["error"]) == (500, "White is too much.")
    assert (client.metric("paracap_batch_photos_count"), client.metric("paracap_batch_photos_sum")) == (2, 14)


def test_the_photos_of_a_client_that_left_are_dropped(start, photo, until, monkeypatch):
    client = start()
    gate, body = Gate(client, monkeypatch), PART + photo("blue") + LAST
    with ThreadPoolExecutor(1) as pool:
        stays = pool.submit(client.says)
        assert gate.reached.wait(120)
        with begin(client, body, len(body)):
            until(lambda: gate.queued() == 1)
        until(lambda: client.metric("paracap_requests_total", status="499"))
        gate.open.set()
    assert stays.result() == client.says() == "A red cup."
    assert client.metric("paracap_batch_photos_sum") == 2


def test_a_model_of_imported_features_takes_npz_files(start, bundle, until, tmp_path):
    folder, features = shutil.copytree(bundle("cup"), tmp_path / "imported"), io.BytesIO()
    absent = ImportedInfo(name="mine", revision=None, regions=2, width=3, has_boxes=False, features_digest="0")
    write_manifest(folder, "fc", absent, read_manifest(folder).decode)
    np.savez(features, features=[[0.0, 1.0, 0.0]])
    client = start(lambda: Found("shop/1", "imported", lambda _: folder))
    until(lambda: client.readiness()["ready"])
    npz, png = client.caption(features.getvalue(), "red").json()
    assert npz["paragraph"] == "A green cup."
    assert png["error"].startswith("This model cannot take a photo")


def test_with_no_token_other_sites_pages_are_refused(start):
    client = start()
    for host in ("localhost", f"LOCALHOST:{client.port}", f"[::1]:{client.port}", "127.0.0.1:9000"):
        own = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
        assert client.caption("red", headers=own).status_code == 200
    for host in ("shop.example", "localhost.example", "127.0.0.1.example:80", ""):
        assert client.get("/ready", headers={"Host": host}).status_code == 403
    origins = ("http://shop.example", "null", "http://127.0.0.1:1")
    for headers in [*({"Origin": origin} for origin in origins), {"Sec-Fetch-Site": "cross-site"}]:
        assert client.caption("red", headers=headers).status_code == 403


def test_a_token_closes_everything_but_health_and_readiness(start):
    client, right = start(token="sésame\n"), {"Authorization": "Bearer sésame".encode()}
    for wrong in ("", "Bearer", "Bearer sésam", "Bearer sésame!", "Basic sésame", "sésame"):
        answer = client.caption("red", headers={"Authorization": wrong.encode()})
        assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
    statuses = {
        path: client.get(path).status_code for path in ("/health", "/ready", "/metrics", "/openapi.json", "/new")
    }
    assert statuses == {"/health": 200, "/ready": 200, "/metrics": 401, "/openapi.json": 401, "/new": 401}
    assert client.caption("red", headers=right | {"Host": "captions.example"}).status_code == 200
    paths = client.get("/openapi.json", headers=right).json()["paths"]
    assert (paths["/caption"]["post"]["security"], paths["/ready"]["get"]["security"]) == ([{"token": []}], [])


def test_openapi_states_the_form_and_the_limits_and_no_page_loads_from_elsewhere(start):
    client = start(max_photos=5)
    operation = client.get("/openapi.json").json()["paths"]["/caption"]["post"]
    fields = operation["requestBody"]["content"]["multipart/form-data"]["schema"]["properties"]
    assert (set(fields), fields["images"]["maxItems"]) == ({"images", "length"}, 5)
    assert "Over 64 MB or 5 photos" in operation["responses"]["413"]["description"]
    assert [client.get(page).status_code for page in ("/docs", "/redoc")] == [404, 404]
