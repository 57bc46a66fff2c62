"""What the service answers, and what it refuses."""

import gc
import io
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from colour_service import FORM, PART, HeldEncoder, png, until
from python_multipart.multipart import File

from paracap.inference.manifest import ImportedInfo, read_manifest, write_manifest
from paracap.registry.reference import Found
from paracap.serving import batcher, uploads


def test_each_photo_gets_its_own_paragraph_or_error_in_order(start):
    client = start()
    answer = client.caption("blue", b"not a photo", "red", png("lime")[:50])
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


def test_a_files_name_stays_text(start):
    name = "../<b>café</b> {0} %s.png"
    assert start().post("/caption", files={"images": (name, png("red"))}).json()[0]["image"] == name


def test_a_length_is_aimed_at_or_refused(start):
    client = start()
    expected = client.service.watcher.captioner.caption(png("red"), length=9)
    assert expected != ["A red cup."]
    assert [it["paragraph"] for it in client.caption("red", data={"length": "9"}).json()] == expected
    assert client.caption("red", data={"length": ""}).json()[0]["paragraph"] == "A red cup."
    for length in ("0", "31", "long", "2.5", "9" * 5000):
        assert client.caption("red", data={"length": length}).status_code == 422


def test_what_is_not_a_form_of_photos_is_refused_with_a_hint(start):
    client = start()
    refusals = [
        (415, client.post("/caption", json={"images": ["a.png"]})),
        (415, client.post("/caption", files={"images": (None, f"{client.base_url}/health")})),
        (422, client.post("/caption", files={"image": ("a.png", png("red"))})),
        (422, client.post("/caption", headers=FORM, content=b"--edge--\r\n")),
        (400, client.post("/caption", headers=FORM, content=b"nonsense")),
        (400, client.post("/caption", headers=FORM, content=PART + png("red") + b"\r\n" + PART + png("red"))),
        (400, client.post("/caption", headers={"Content-Type": "multipart/form-data"}, content=b"x")),
    ]
    for status, answer in refusals:
        assert answer.status_code == status
        assert "curl -F images=@photo.jpg" in answer.json()["mend"]
    unreadable = client.caption(b"", b"%PDF")
    assert (unreadable.status_code, [it["image"] for it in unreadable.json()]) == (415, ["0.png", "1.png"])
    assert client.get("/caption").status_code == 405
    assert client.metric("paracap_requests_in_progress") == 0


def test_a_photo_with_too_many_pixels_is_never_decoded(start, monkeypatch):
    client, decoded = start(max_megapixels=0.01), []
    encoder = client.service.watcher.captioner.encoder
    monkeypatch.setattr(encoder, "read", lambda it, read=encoder.read: decoded.append(it) or read(it))
    large, largest_allowed = png("red", (101, 100)), png("red", (100, 100))
    assert client.caption(large).status_code == 413
    answers = client.caption(large, largest_allowed).json()
    assert "limit of 0.01 million pixels" in answers[0]["error"]
    assert answers[1]["paragraph"] == "A red cup."
    assert decoded == [largest_allowed]


def test_large_photos_are_decoded_one_at_a_time(start, monkeypatch):
    monkeypatch.setattr(batcher, "READERS", 4)
    client, together, met = start(max_megapixels=0.01), threading.Barrier(2), []
    encoder, patience = client.service.watcher.captioner.encoder, 120

    def read(content, read=encoder.read):
        try:
            met.append(together.wait(patience) >= 0)
        except threading.BrokenBarrierError:
            met.append(False)
        return read(content)

    monkeypatch.setattr(encoder, "read", read)
    client.caption(*[png("red", (50, 50))] * 2)
    patience = 0.5
    client.caption(*[png("red", (51, 50))] * 2)
    assert met == [True, True, False, False]


def test_concurrent_requests_share_a_search_and_not_a_failure(start, monkeypatch):
    client = start()
    encoder, colours = HeldEncoder(client, monkeypatch), ["red", "green", "blue"] * 4
    with ThreadPoolExecutor(16) as pool:
        first = pool.submit(client.caption, "red")
        assert encoder.reached.wait(120)
        white, longer = pool.submit(client.caption, "white"), pool.submit(client.caption, "red", data={"length": "9"})
        others = pool.map(client.caption, colours)
        until(lambda: encoder.queued() == 14)
        encoder.open.set()
    assert [it.json()[0]["paragraph"] for it in (first.result(), *others)] == [
        f"A {it} cup." for it in ["red", *colours]
    ]
    assert longer.result().json()[0]["paragraph"].startswith("A red cup. A")
    assert (white.result().status_code, white.result().json()["error"]) == (500, "White is too much.")
    assert (client.metric("paracap_batch_photos_count"), client.metric("paracap_batch_photos_sum")) == (2, 14)


def test_a_model_of_imported_features_takes_npz_files(start, colour_bundle, tmp_path):
    folder, features = shutil.copytree(colour_bundle("cup"), tmp_path / "imported"), io.BytesIO()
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
    for host in ("localhost", "LOCALHOST:8000", "[::1]:8000", "127.0.0.1:9000"):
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
    assert (set(fields), fields["images"]["maxItems"]) == ({"images", "length", "fields"}, 5)
    assert "Over 64 MB or 5 photos" in operation["responses"]["413"]["description"]
    assert [client.get(page).status_code for page in ("/docs", "/redoc")] == [404, 404]


def test_no_upload_waits_for_the_garbage_collector(start):
    client = start()
    gc.collect()
    gc.disable()
    try:
        assert client.caption("red").status_code == 200
        until(lambda: not any(type(it) in (File, uploads.Upload) for it in gc.get_objects()))
    finally:
        gc.enable()
