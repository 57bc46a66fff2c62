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
from paracap.data.reviews import ConflictError, ReviewLog
from paracap.review.app import MAX_BODY_BYTES, create_app
from paracap.review.schemas import Change, Verdict
from paracap.serving.access import Access


def verdict(shown, action="accept", **changes):
    seen = {"item": shown.id} | shown.model_dump(include={"digest", "follows", "model", "draft", "text", "sampled"})
    return Verdict(**{"id": uuid4().hex, "reviewer": "first reviewer", "action": action} | seen | changes)


def opened(desk, name):
    return desk.open("page", desk.search(name)[0].id)


def logged(shop):
    return [(it.item, it.action, it.model, it.draft, it.text) for it in ReviewLog(shop.workspace).decisions()]


def connect(desk, token=""):
    return TestClient(create_app(desk, Access("127.0.0.1", token)), "http://localhost")


def test_each_decision_is_logged_with_its_draft_and_stands_after_a_restart(shop, cups, hats):
    shop.stock(("mug", "red blue"), ("cap", "blue"), ("tin", "green"), ("pot", "red", "Our pot.", "Big pot"))
    desk = shop.desk(hats, filled := shop.fill(cups))
    desk.decide(verdict(opened(desk, "mug"), text=" A red\n cup. "))
    desk.decide(verdict(opened(desk, "cap"), text="A blue cap."))
    desk.decide(verdict(opened(desk, "tin"), "reject"))
    desk.decide(verdict(opened(desk, "BIG our"), text="Our big pot."))
    assert logged(shop) == [
        ("mug", "approve", "shop/1", "A red cup.", "A red cup."),
        ("cap", "edit", "shop/1", "A blue cup.", "A blue cap."),
        ("tin", "reject", "shop/1", "A green cup.", ""),
        ("pot", "edit", None, "Our pot.", "Our big pot."),
    ]
    assert [len(it.photos) for it in desk.log.decisions()] == [2, 1, 1, 1]

    again = shop.desk(hats, filled)
    assert (again.next("page"), again.progress().decided) == (None, 4)
    assert [(it.name, it.status) for it in again.search("")][:2] == [("pot", "edited"), ("tin", "rejected")]
    assert opened(again, "pot").text == "Our big pot."


def test_a_rejected_item_waits_again_only_with_another_draft(shop, cups, hats):
    desk = shop.stock(("mug", "red")).desk(cups)
    desk.decide(verdict(desk.next("page"), "reject"))
    assert shop.desk(cups).next("page") is None
    assert shop.desk(cups, shop.fill(cups)).next("page") is None
    assert shop.desk(hats).next("page").draft == "A red hat."
    assert shop.desk(cups, shop.fill(hats)).next("page").draft == "A red hat."


def test_only_the_sample_is_logged_as_sampled_and_a_correction_keeps_that(shop, cups):
    desk = shop.stock((SAMPLE[0], "red"), (OTHERS[0], "red")).desk(cups)
    for _ in range(2):
        desk.decide(verdict(desk.next("page"), sampled=True))
    desk.decide(verdict(opened(desk, SAMPLE[0]), text="A red mug."))
    assert {it.item: it.sampled for it in desk.log.decisions()} == {SAMPLE[0]: True, OTHERS[0]: False}


def test_a_retry_counts_once_and_a_late_save_from_another_server_overwrites_nothing(shop, cups):
    one, other = shop.stock(("mug", "red")).desk(cups), shop.desk(cups)
    first, late = verdict(one.next("page"), text="First."), verdict(other.next("page"), text="Late.")
    one.decide(first)
    one.decide(first)
    with pytest.raises(ConflictError):
        other.decide(late)
    assert (other.next("page"), len(one.log.file.read_text().splitlines())) == (None, 1)
    assert (opened(other, "mug").text, opened(other, "mug").reviewer) == ("First.", "first reviewer")


def test_undoing_and_erasing_make_an_item_wait_again(shop, cups):
    desk = shop.stock(("mug", "red")).desk(cups)
    desk.decide(verdict(desk.next("page"), text="A secret."))
    stale = opened(desk, "mug")
    desk.decide(verdict(stale, "undo"))
    shown = desk.next("page")
    assert shown.text == "A red cup."
    with pytest.raises(ConflictError):
        desk.erase(Change(item=stale.id, digest=stale.digest, follows=stale.follows))
    desk.erase(Change(item=shown.id, digest=shown.digest, follows=shown.follows))
    assert ("secret" in desk.log.file.read_text(), desk.next("page").follows) == (False, None)


def test_what_the_reviewer_did_not_see_or_mean_is_refused(shop, cups):
    desk = shop.stock(("mug", "red"), ("pot", "red", "Our pot.")).desk(cups)
    shown = desk.next("page")
    for wrong in (verdict(shown, text=" "), verdict(opened(desk, "pot"), "reject")):
        with pytest.raises(ParacapError):
            desk.decide(wrong)
    (shop.folder / "images" / "0-0.png").write_bytes(png("blue"))
    with pytest.raises(ConflictError):
        desk.decide(verdict(shown))
    assert logged(shop) == []


def test_the_sentences_add_up_to_the_very_text(shop, cups):
    text = "* \nIt is 2.5  kg.  Is it?\n\nYes\nand no. :-)"
    sentences = opened(shop.stock(("pot", "red", text)).desk(cups), "pot").sentences
    assert ("".join(it.text for it in sentences), len(sentences)) == (text, 3)


def test_only_this_machines_page_or_the_tokens_holder_may_ask(shop, cups):
    desk, visit = shop.stock(("mug", "red")).desk(cups), {"page": "page"}
    photo = f"/api/items/{desk.next('page').id}/photos/0"
    client, guarded = connect(desk), connect(desk, "secret")
    for headers in ({"Sec-Fetch-Site": "cross-site"}, {"Origin": "http://localhost:9"}, {"Host": "shop.example"}):
        assert client.post("/api/next", json=visit, headers=headers).status_code == 403
    assert [guarded.get(path).status_code for path in ("/", "/page/dom.js", photo)] == [200, 200, 401]
    assert guarded.post("/api/next", json=visit).status_code == 401
    assert guarded.get(photo, headers={"Authorization": "Bearer secret"}).status_code == 200
    assert "frame-ancestors 'none'" in client.get("/").headers["Content-Security-Policy"]
    assert client.post("/api/search", content=b" " * (MAX_BODY_BYTES + 1)).status_code == 413


def test_a_photo_is_encoded_anew_and_found_only_by_item_and_number(shop, cups):
    shop.stock(("mug", "red"))
    (shop.folder / "images" / "0-0.png").write_bytes(png("red") + b"a note")
    client = connect(desk := shop.desk(cups))
    photos = f"/api/items/{desk.next('page').id}/photos"
    content = client.get(f"{photos}/0").content
    assert (Image.open(io.BytesIO(content)).format, b"a note" in content) == ("JPEG", False)
    others = (f"{photos}/1", f"{photos}/-1", f"{photos}/0-0.png", "/api/items/0-0.png/photos/0")
    assert [client.get(path).status_code for path in others] == [404, 422, 422, 404]


def test_a_full_disk_is_said_and_the_same_save_works_later(shop, cups, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    client = connect(desk := shop.stock(("mug", "red")).desk(cups))
    body = verdict(desk.next("page")).model_dump()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        answer = client.post("/api/decide", json=body)
    assert (answer.status_code, os.strerror(errno.ENOSPC) in answer.json()["error"], logged(shop)) == (507, True, [])
    assert client.post("/api/decide", json=body).json()["progress"]["decided"] == 1
