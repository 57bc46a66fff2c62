"""Fields, and several photos of one item."""

import json

import pytest
from colour_service import CATALOGUE, png

from paracap.inference.inputs import LONGEST_FIELD
from paracap.registry.reference import Found

ONE_ITEM = {"one_item": "true"}
DARK_RED = "#900000"


@pytest.fixture
def client(start, colour_bundle):
    client = start(
        lambda: Found("shop/1", "cup", lambda _: colour_bundle("cup", **CATALOGUE)),
        challenger=lambda: Found("shop/2", "hat", lambda _: colour_bundle("hat")),
        max_photos=3,
        max_megapixels=0.01,
    )
    client.service.watcher.first_poll.result(120)
    return client


def paragraphs(answer):
    return [(it["image"], it["paragraph"]) for it in answer.raise_for_status().json()]


def test_fields_go_to_each_photo_and_may_be_left_out(client):
    form = {"fields": json.dumps({"product type": 'Tasse "Zoë"; 12=1', "Brand": " "}, ensure_ascii=False), "length": ""}
    said = [paragraph for _, paragraph in paragraphs(client.caption("red", "blue", "green", data=form))]
    assert said == [f'A {colour} Tasse "Zoë"; 12=1.' for colour in ("red", "blue", "green")]
    for absent in ({}, {"fields": ""}, {"fields": "{}"}):
        assert paragraphs(client.caption("red", data=absent)) == [("0.png", "A red cup.")]


def test_photos_are_one_item_only_when_the_request_says_so(client):
    assert paragraphs(client.caption(DARK_RED, "blue")) == [("0.png", "A red cup."), ("1.png", "A blue cup.")]
    form, query = {"fields": '{"Product Type": "Vase"}'}, ONE_ITEM | {"attention": "true"}
    answer = client.caption(DARK_RED, "blue", b"past the two that it reads", data=form, params=query)
    assert paragraphs(answer) == [("0.png", "A blue Vase.")]
    assert "".join(answer.json()[0]["attention"]["words"]) == "A blue Vase."


@pytest.mark.parametrize(("status", "second"), [(415, b"no photo"), (413, png("red", (101, 100)))], ids=["bad", "big"])
def test_an_items_further_photo_is_held_to_the_same_limits(client, status, second):
    answer = client.caption("red", second, params=ONE_ITEM)
    assert (answer.status_code, [it["image"] for it in answer.json()]) == (status, ["0.png"])
    assert "1.png cannot be read" in answer.json()[0]["error"]


def test_fields_that_the_model_cannot_take_are_refused_with_the_fix(client):
    for status, form, said in [
        (422, {"fields": '{"Colour": "red"}'}, "It reads: Brand, Product Type."),
        (422, {"fields": json.dumps({"Brand": "x" * (LONGEST_FIELD + 1)})}, "over 10,000 characters"),
        (413, {"fields": json.dumps({"Brand": "x" * 10**6})}, "limit of 1 MB"),
        *((422, {"fields": it}, "JSON object") for it in ("Brand=Acme", "[]", '{"Brand": 7}', r'{"Brand": "\ud800"}')),
        (422, {"Brand": "Acme"}, "JSON object"),
    ]:
        answer = client.caption("red", data=form)
        assert (answer.status_code, said in " ".join(answer.json().values())) == (status, True), said
    assert client.caption("red", data={"fields": json.dumps({"Brand": "x" * LONGEST_FIELD})}).status_code == 200


def test_each_model_says_which_fields_it_reads(client):
    assert client.get("/page/state").json()["fields"] == ["Brand", "Product Type"]
    assert client.post("/challenger").json()["fields"] == []
    refused = client.caption("red", data={"fields": '{"Brand": "Acme"}'}, params={"model": "challenger"})
    assert (refused.status_code, refused.json()["error"]) == (422, "This model has no field named 'Brand'.")
