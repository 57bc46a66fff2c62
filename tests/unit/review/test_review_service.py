"""What is logged for each thing that a reviewer does, and who may ask."""

import errno
import io
import os
from uuid import uuid4

import pytest
from colour_service import png
from PIL import Image
from review_shop import OTHERS, SAMPLE
from starlette.testclient import TestClient

from paracap.core.errors import ParacapError
from paracap.data import fetching
from paracap.data.reviews import ConflictError, ReviewLog
from paracap.inference.captioner import Captioner
from paracap.pipeline import reviews
from paracap.review.app import MAX_BODY_BYTES, create_app
from paracap.review.schemas import ChangeRequest, DecisionRequest
from paracap.serving.access import Access


def request_for(shown, action="accept", **changes):
    seen = {"item": shown.id} | shown.model_dump(include={"digest", "follows", "model", "draft", "text", "sampled"})
    return DecisionRequest(**{"id": uuid4().hex, "reviewer": "first reviewer", "action": action} | seen | changes)


def opened(service, name):
    return service.open("page", service.search(name)[0].id)


def logged(shop):
    return [(it.item, it.action, it.model, it.draft, it.text) for it in ReviewLog(shop.workspace).decisions()]


def connect(service, token=""):
    return TestClient(create_app(service, Access("127.0.0.1", token)), "http://localhost")


def test_each_decision_is_logged_with_its_draft_and_stands_after_a_restart(shop, cups, hats):
    shop.stock(("mug", "red blue"), ("cap", "blue"), ("tin", "green"), ("pot", "red", "Our pot.", "Big pot"))
    service = shop.service(hats, filled := shop.fill(cups))
    service.decide(request_for(opened(service, "mug"), text=" A red\n cup. "))
    service.decide(request_for(opened(service, "cap"), text="A blue cap."))
    service.decide(request_for(opened(service, "tin"), "reject"))
    service.decide(request_for(opened(service, "BIG our"), text="Our big pot."))
    assert logged(shop) == [
        ("mug", "approve", "shop/1", "A red cup.", "A red cup."),
        ("cap", "edit", "shop/1", "A blue cup.", "A blue cap."),
        ("tin", "reject", "shop/1", "A green cup.", ""),
        ("pot", "edit", None, "Our pot.", "Our big pot."),
    ]
    assert [len(it.photos) for it in service.log.decisions()] == [2, 1, 1, 1]

    again = shop.service(hats, filled)
    assert (again.next("page"), again.progress().decided) == (None, 4)
    assert [(it.name, it.status) for it in again.search("")][:2] == [("pot", "edited"), ("tin", "rejected")]
    assert opened(again, "pot").text == "Our big pot."


def test_a_rejected_item_waits_again_only_with_another_draft(shop, cups, hats, colour_bundle):
    service = shop.stock(("mug", "red")).service(cups)
    service.decide(request_for(service.next("page"), "reject"))
    assert shop.service(cups).next("page") is None
    assert shop.service(cups, shop.fill(cups)).next("page") is None
    same_words = shop.service(Captioner(colour_bundle("cup"), "shop/3"))
    assert (same_words.progress().waiting, same_words.next("page")) == (0, None)
    assert shop.service(hats).next("page").draft == "A red hat."
    assert shop.service(cups, shop.fill(hats)).next("page").draft == "A red hat."


def test_only_the_sample_is_logged_as_sampled_and_a_correction_keeps_that(shop, cups):
    service = shop.stock((SAMPLE[0], "red"), (OTHERS[0], "red")).service(cups)
    for _ in range(2):
        service.decide(request_for(service.next("page"), sampled=True))
    service.decide(request_for(opened(service, SAMPLE[0]), text="A red mug."))
    assert {it.item: it.sampled for it in service.log.decisions()} == {SAMPLE[0]: True, OTHERS[0]: False}


def test_a_retry_counts_once_and_a_late_save_from_another_server_overwrites_nothing(shop, cups):
    one, other = shop.stock(("mug", "red")).service(cups), shop.service(cups)
    first, late = request_for(one.next("page"), text="First."), request_for(other.next("page"), text="Late.")
    one.decide(first)
    one.decide(first)
    with pytest.raises(ConflictError):
        other.decide(late)
    assert (other.next("page"), len(one.log.file.read_text().splitlines())) == (None, 1)
    assert (opened(other, "mug").text, opened(other, "mug").reviewer) == ("First.", "first reviewer")


def test_undoing_makes_an_item_wait_again_and_a_late_erasure_is_refused(shop, cups):
    service = shop.stock(("mug", "red")).service(cups)
    service.decide(request_for(service.next("page"), text="A red mug."))
    stale = opened(service, "mug")
    service.decide(request_for(stale, "undo"))
    assert service.next("page").text == "A red cup."
    with pytest.raises(ConflictError):
        service.erase(ChangeRequest(item=stale.id, digest=stale.digest, follows=stale.follows))


def test_what_the_reviewer_did_not_see_or_mean_is_refused(shop, cups):
    service = shop.stock(("mug", "red"), ("pot", "red", "Our pot.")).service(cups)
    shown = service.next("page")
    for wrong in (request_for(shown, text=" "), request_for(opened(service, "pot"), "reject")):
        with pytest.raises(ParacapError):
            service.decide(wrong)
    (shop.folder / "images" / "0-0.png").write_bytes(png("blue"))
    with pytest.raises(ConflictError):
        service.decide(request_for(shown))
    assert logged(shop) == []


def test_the_sentences_add_up_to_the_very_text(shop, cups):
    text = "* \nIt is 2.5  kg.  Is it?\n\nYes\nand no. :-)"
    sentences = opened(shop.stock(("pot", "red", text)).service(cups), "pot").sentences
    assert ("".join(it.text for it in sentences), len(sentences)) == (text, 3)


def test_only_this_machines_page_or_the_tokens_holder_may_ask(shop, cups):
    service, body = shop.stock(("mug", "red")).service(cups), {"page": "page"}
    photo = f"/api/items/{service.next('page').id}/photos/0"
    client, guarded = connect(service), connect(service, "secret")
    for headers in ({"Sec-Fetch-Site": "cross-site"}, {"Origin": "http://localhost:9"}, {"Host": "shop.example"}):
        assert client.post("/api/next", json=body, headers=headers).status_code == 403
    assert [guarded.get(path).status_code for path in ("/", "/page/dom.js", photo)] == [200, 200, 401]
    assert guarded.post("/api/next", json=body).status_code == 401
    assert guarded.get(photo, headers={"Authorization": "Bearer secret"}).status_code == 200
    assert "frame-ancestors 'none'" in client.get("/").headers["Content-Security-Policy"]
    assert client.post("/api/search", content=b" " * (MAX_BODY_BYTES + 1)).status_code == 413


def test_a_photo_is_encoded_anew_and_found_only_by_item_and_number(shop, cups):
    shop.stock(("mug", "red"))
    (shop.folder / "images" / "0-0.png").write_bytes(png("red") + b"a note")
    client = connect(service := shop.service(cups))
    photos = f"/api/items/{service.next('page').id}/photos"
    content = client.get(f"{photos}/0").content
    assert (Image.open(io.BytesIO(content)).format, b"a note" in content) == ("JPEG", False)
    others = (f"{photos}/1", f"{photos}/-1", f"{photos}/0-0.png", "/api/items/0-0.png/photos/0")
    assert [client.get(path).status_code for path in others] == [404, 422, 422, 404]


def test_a_full_disk_is_said_and_the_same_save_works_later(shop, cups, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    client = connect(service := shop.stock(("mug", "red")).service(cups))
    body = request_for(service.next("page")).model_dump()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        answer = client.post("/api/decide", json=body)
    assert (answer.status_code, os.strerror(errno.ENOSPC) in answer.json()["error"], logged(shop)) == (507, True, [])
    assert client.post("/api/decide", json=body).json()["progress"]["decided"] == 1


def test_an_alt_text_is_reviewed_apart_from_the_description(shop, cups):
    shop.stock(("mug", "red")).sheet.write_text("sku,image,description,alt\nmug,images/0-0.png,,\n")
    for column in ("description", "alt"):
        service = shop.service(cups, assignments=[f"data.text_column={column}"])
        service.decide(request_for(service.next("page"), text=f"Its {column}."))
    assert [(it.is_alt, it.text) for it in service.log.decisions()] == [(False, "Its description."), (True, "Its alt.")]


def test_an_item_that_waits_again_is_out_of_the_next_versions_sample(shop, cups, hats):
    service = shop.stock((SAMPLE[0], "red"), (SAMPLE[1], "red")).service(cups)
    service.decide(request_for(rejected := service.next("page"), "reject"))
    service = shop.service(hats)
    assert not service.open("page", rejected.id, sampled=True).sampled
    while shown := service.next("page"):
        service.decide(request_for(shown))
    assert [(it.item == rejected.name, it.sampled) for it in service.log.decisions()] == [(True, False), (False, True)]


def test_with_no_id_a_decision_is_only_on_the_fields_that_were_seen(shop, cups):
    shop.stock(("ball", "red"), ("cap", "blue"))
    header, small, large = "EAN,title,image,description\n", "1,55 cm,0-0.png,\n", "2,75 cm,0-0.png,\n"
    shop.sheet.write_text(f"{header}{small}{large}3,Cap,1-0.png,\n")
    listing, _ = shop.items()
    assert ([it.name for it in listing.items], ["sku" in it.problem for it in listing.issues]) == (
        ["1-0.png"],
        [True] * 2,
    )

    shop.sheet.write_text(header + small)
    service = shop.service(cups)
    service.decide(request_for(service.next("page"), text="A 55 cm ball."))
    assert shop.service(cups).next("page") is None
    shop.sheet.write_text(header + large)
    assert shop.service(cups).next("page").text == "A red cup."


def test_a_text_that_the_shop_has_rewritten_is_shown_and_is_the_next_decisions_draft(shop, cups):
    service = shop.stock(("tin", "red")).service(cups)
    service.decide(request_for(service.next("page"), text="=A tin."))
    assert opened(shop.stock(("tin", "red", "'=A  tin.")).service(cups), "tin").status == "edited"

    shown = opened(service := shop.stock(("tin", "red", "<p>Our tni.</p>")).service(cups), "tin")
    assert (shown.status, shown.text, shown.other_texts) == ("written", "Our tni.", ["=A tin."])
    service.decide(request_for(shown, text="Our tin."))
    assert logged(shop) == [("tin", "edit", None, "Our tni.", "Our tin.")]
    assert opened(service, "tin").text == "Our tin."


def test_erasing_leaves_no_fetched_photo_or_saved_draft_until_the_item_is_opened_again(shop, cups, hats, monkeypatch):
    def download(targets, *_):
        for target, url in targets.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(png(url.rpartition("=")[2]))
        return {}

    def cached():
        return b"".join(file.read_bytes() for file in shop.workspace.review_cache.rglob("*") if file.is_file())

    monkeypatch.setattr(fetching, "download_photos", download)
    monkeypatch.setattr(reviews, "why_cache_is_left", lambda _: "there is none")
    monkeypatch.setattr(reviews, "_add", lambda *_: None)
    url = "https://shop.example/photo?colour="
    shop.sheet.write_text(f"sku,image,description\nmug,{url}red,\ncap,{url}blue,\n")
    shop.service(hats, shop.sheet)
    service = shop.service(cups, shop.sheet)
    service.decide(request_for(opened(service, "mug")))
    shown = opened(service, "mug")
    service.erase(ChangeRequest(item=shown.id, digest=shown.digest, follows=shown.follows))

    assert (service.next("page").name, service.progress().waiting) == ("cap", 1)
    traces = [png("red"), b"A red", png("blue"), b"A blue cup.", b"A blue hat."]
    assert [it in cached() for it in traces] == [False, False, True, True, True]
    assert opened(service, "mug").digest == shown.digest
