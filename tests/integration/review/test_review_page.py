"""The review page, in a real browser."""

import errno
import os
from contextlib import chdir

import pytest
from dvc.repo import Repo
from playwright.sync_api import expect
from review_shop import OTHERS, SAMPLE
from visiting import NO_CONNECTION

from paracap.data import drafts
from paracap.inference.captioner import Captioner

pytestmark = pytest.mark.external

FIRST, SECOND, THIRD, FOURTH = OTHERS[:4]
# The model is least sure of the first.
STOCK = [(FIRST, "#910090 blue"), (SECOND, "#a00090"), (THIRD, "#b00090"), (FOURTH, "#c00090")]
MARKUP = "<img src=x onerror=alert(1)><b>=1+1"
ARABIC = "Acme قميص أزرق من القطن. له جيب واحد."


@pytest.fixture
def cups(colour_bundle):
    return Captioner(colour_bundle("cup"), "shop/1")


@pytest.fixture
def sit_down(visit):
    def sit_down(server, name="first reviewer", **options):
        page = visit(server, **options)
        expect(page.get_by_label("What is your name?")).to_be_focused()
        page.keyboard.type(f"{name}\n")
        return page

    return sit_down


def look_at(page, name):
    """Until the item can be decided on."""
    expect(page.locator("#name")).to_have_text(name)
    expect(page.locator("#item")).to_have_attribute("aria-busy", "false")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def logged(server):
    return [(it.item, it.action, it.text) for it in server.service.log.decisions()]


def test_by_keyboard_from_approving_to_erasing(shop, server, cups, sit_down):
    Repo.init(str(shop.workspace.root), no_scm=True).close()
    shop.stock(*STOCK, ("pot", "red", "Our pot.", "Big pot"))
    page = sit_down(server.start(cups))
    look_at(page, FIRST)
    expect(page.get_by_text("in doubt")).to_have_count(0)  # This model has no checker.
    press(page, "p")
    expect(page.locator("#photo")).to_have_attribute("alt", f"Photo 2 of {FIRST}")
    press(page, "a")
    look_at(page, SECOND)
    expect(page.locator("#status")).to_have_text(f"Approved {FIRST}. {SECOND}: A red cup.")
    press(page, "e")
    page.keyboard.type(" Sure as ever.")
    press(page, "Control+Enter")
    look_at(page, THIRD)
    press(page, "u")
    look_at(page, SECOND)
    expect(page.get_by_label("Your text")).to_have_value("A red cup. Sure as ever.")
    assert logged(server) == [(FIRST, "approve", "A red cup.")]
    press(page, "Control+Enter")
    look_at(page, THIRD)
    press(page, "s")
    look_at(page, FOURTH)
    press(page, "r")
    expect(page.get_by_role("heading", name="1 item left")).to_be_focused()
    expect(page.locator("#counts")).to_have_text("3 reviewed · 1 waiting")
    press(page, "s")
    look_at(page, THIRD)

    press(page, "/")
    page.keyboard.type("big\n")
    look_at(page, "pot")
    expect(page.get_by_role("button", name="Reject")).to_be_hidden()
    press(page, "e")
    page.keyboard.type(" A secret.")
    press(page, "Escape", "a")
    look_at(page, THIRD)
    edits = [
        (SECOND, "edit", "A red cup. Sure as ever."),
        (FOURTH, "reject", ""),
        ("pot", "edit", "Our pot. A secret."),
    ]
    assert logged(server)[1:] == edits

    press(page, "/")
    expect(page.locator("#results li").first).to_contain_text("A secret.")
    press(page, "ArrowDown", "Enter")
    look_at(page, "pot")
    press(page, "x", "Enter")  # The safe answer has the focus.
    expect(page.get_by_role("alertdialog")).to_be_hidden()
    assert len(logged(server)) == 4
    press(page, "x", "Tab", "Enter")
    look_at(page, THIRD)
    expect(page.locator("#remarks")).to_contain_text("MLflow")
    press(page, "/")
    page.keyboard.type("big\n")
    expect(page.locator("#sentences .said")).to_have_text(["Our pot."])
    assert "secret" not in server.service.log.file.read_text() + page.evaluate(
        "JSON.stringify([localStorage, sessionStorage])"
    )


def test_a_held_or_doubled_key_decides_one_item(shop, server, cups, sit_down):
    shop.stock(*STOCK)
    page = sit_down(server.start(cups))
    look_at(page, FIRST)
    page.keyboard.down("a")
    look_at(page, SECOND)
    page.keyboard.down("a")  # A repeat.
    page.keyboard.up("a")
    photos = []
    page.route("**/photos/0", lambda route: photos.append(route))
    press(page, "r", "r")
    expect(page.locator("#name")).to_have_text(THIRD)
    press(page, "a", "r")  # Its photo has not come.
    page.unroute("**/photos/0")
    press(page, "s")
    look_at(page, FOURTH)
    page.keyboard.down("e")
    page.keyboard.down("e")
    expect(page.get_by_label("Your text")).to_have_value("A red cup.")
    assert logged(server) == [(FIRST, "approve", "A red cup."), (SECOND, "reject", "")]


def test_a_doubtful_sentence_of_an_earlier_draft_is_marked_and_struck(shop, server, checked_bundle, sit_down):
    draft = "A red cup. A blue lid. A red handle."
    shop.stock((SAMPLE[0], "#ff0033", draft))
    with chdir(shop.workspace.root):
        drafts.log_sheet(shop.sheet, shop.sheet, [drafts.Draft((SAMPLE[0],), draft)], "shop/7")
    page = sit_down(server.start(Captioner(checked_bundle, "shop/8")))
    look_at(page, SAMPLE[0])
    expect(page.locator("#origin")).to_contain_text("shop/7")
    expect(page.locator("#sentences strong")).to_have_text(["", "Probably false", ""])
    press(page, "3", "2", "3")
    expect(page.get_by_role("button", name="A blue lid.")).to_have_attribute("aria-pressed", "true")
    press(page, "a")
    expect(page.get_by_role("heading", name="Everything is reviewed")).to_be_visible()
    press(page, "u")
    look_at(page, SAMPLE[0])
    press(page, "a")
    expect(page.get_by_role("heading", name="Everything is reviewed")).to_be_visible()
    (saved,) = server.service.log.decisions()
    assert (saved.model, saved.draft, saved.text, saved.sampled) == ("shop/7", draft, "A red cup. A red handle.", True)


def test_two_reviewers_get_different_items_and_a_late_save_keeps_its_text(shop, server, cups, sit_down):
    shop.stock(*STOCK)
    first = sit_down(server.start(cups), refusals=[409])
    look_at(first, FIRST)
    second = sit_down(server, "second reviewer")
    look_at(second, SECOND)
    press(first, "e")
    first.keyboard.type(" Mine.")
    press(second, "/")
    second.keyboard.type(f"{FIRST}\n")
    look_at(second, FIRST)
    press(second, "a")
    expect(second.locator("#name")).to_have_text(SECOND)

    press(first, "Control+Enter")
    expect(first.get_by_role("alert")).to_contain_text("second reviewer")
    expect(first.locator("#origin")).to_contain_text("Approved by second reviewer")
    expect(first.get_by_label("Your text")).to_have_value("A red cup. Mine.")
    assert logged(server) == [(FIRST, "approve", "A red cup.")]


def test_typed_text_outlives_a_reload_a_full_disk_and_a_restart(
    shop, server, cups, colour_bundle, sit_down, monkeypatch
):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    shop.stock(*STOCK)
    page = sit_down(server.start(cups), refusals=[507, NO_CONNECTION])
    look_at(page, FIRST)
    press(page, "e")
    page.keyboard.type(" Mine.")
    page.reload()
    look_at(page, FIRST)
    expect(page.get_by_label("Your text")).to_have_value("A red cup. Mine.")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        press(page, "Control+Enter")
        expect(page.get_by_role("alert")).to_contain_text(os.strerror(errno.ENOSPC))
    page.wait_for_event("response", lambda it: it.url.endswith("/api/hold"))
    expect(page.get_by_role("alert")).to_contain_text(os.strerror(errno.ENOSPC))

    server.stop()
    press(page, "Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("not saved yet")
    server.start(Captioner(colour_bundle("hat"), "shop/2"))
    look_at(page, SECOND)
    expect(page.get_by_role("alert")).to_be_hidden()
    (saved,) = server.service.log.decisions()
    assert (saved.model, saved.draft, saved.text) == ("shop/1", "A red cup.", "A red cup. Mine.")


def test_on_a_phone_with_a_token_nothing_waiting_and_texts_of_every_kind(shop, server, cups, sit_down):
    shop.stock((MARKUP, "red blue", ARABIC, "&lt;b&gt;" + "w" * 90))
    phone = {"viewport": {"width": 320, "height": 640}, "has_touch": True}
    page = sit_down(server.start(cups, token="sécret"), MARKUP, refusals=[401], **phone)
    page.get_by_label("token").fill("sécret")
    press(page, "Enter")
    expect(page.get_by_role("heading", name="Nothing waits for review")).to_be_visible()
    page.get_by_role("button", name="Search").tap()
    page.get_by_role("button", name="Written by a person").tap()
    look_at(page, MARKUP)
    expect(page.locator("#sentences")).to_have_attribute("dir", "rtl")
    page.get_by_role("button", name="له جيب واحد.").tap()
    edges = "[...document.querySelectorAll('body, #actions *, #item *')].map(it => it.getBoundingClientRect().right)"
    assert max(*page.evaluate(edges), page.evaluate("document.documentElement.scrollWidth")) <= 320
    page.get_by_role("button", name="Save edit").tap()
    expect(page.locator("#last")).to_have_text(f"Saved {MARKUP}")
    assert logged(server) == [(MARKUP, "edit", "Acme قميص أزرق من القطن.")]


def test_the_first_draft_shows_once_it_is_written(shop, server, cups, sit_down):
    shop.stock(*STOCK)
    page = sit_down(server.start(cups, is_drafted=False))
    expect(page.locator("#idle")).to_contain_text("The model is writing")
    server.service.drafter.work()
    expect(page.locator("#sentences .said")).to_have_text(["A red cup."])
