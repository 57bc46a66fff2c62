"""The report as somebody reads it: for its verdict, on a phone, by keyboard, and from right to left."""

# ruff: noqa: F811 (a fixture that is imported is named again by each test)

from datetime import datetime
from types import SimpleNamespace

import pytest
from tests.integration.reporting.test_report import QUARTERS, first, lit_quarters, show, studio  # noqa: F401

from paracap.flows.run import _run_gate
from paracap.inference.attention import NO_BOXES
from paracap.registry import promotion, report

PHONE = {"width": 360, "height": 640}
IS_UNCOVERED = """it => {
    const { x, y, width, height } = it.getClientRects()[0];
    return document.elementFromPoint(x + width / 2, y + height / 2) == it;
}"""


def is_on_screen(locator, page):
    box, screen = locator.bounding_box(), page.viewport_size
    return all(-1 <= box[at] <= screen[side] - box[side] + 1 for at, side in (("x", "width"), ("y", "height")))


def test_a_model_that_is_behind_says_so_first_and_again_once_it_is_promoted(studio, show, monkeypatch):
    registry = studio.registry
    studio.set("gate.min_photos=12")
    studio.train("cup", test=range(21, 33))
    promotion.promote(registry, registry.resolve("2"), "by hand.")
    studio.train("jug", test=range(21, 33))
    monkeypatch.setattr(report, "_gather", None)  # A verdict draws nothing again.
    _run_gate(studio.workspace, only_experiment=False)

    page, version = show(studio.file, viewport=PHONE), registry.resolve("3")
    verdict = page.locator("#verdict")
    assert all(it in verdict.locator("strong").inner_text() for it in ("worse than version 2", "refused"))
    assert is_on_screen(verdict.locator("strong"), page)
    assert all(it in verdict.inner_text() for it in ("in use was version 2", version.reason))
    assert str(datetime.fromisoformat(version.created).date()) in verdict.inner_text()
    words = page.locator(".comparison .lead b").all_inner_texts()
    assert (words[0], len(words), words[-1]) == ("worse", 4, "better")

    table = page.get_by_role("group", name="Every score")
    table.scroll_into_view_if_needed()
    assert table.evaluate("it => (it.scrollLeft = it.scrollWidth, it.scrollLeft)") > 100
    assert is_on_screen(table.locator("tbody th").first, page)

    stored = report.fetch_report(registry, version).read_bytes()
    assert stored == studio.file.read_bytes()
    promotion.promote(registry, version, "by hand.")
    for file in (report.fetch_report(registry, version), report.update_report(registry)):
        assert "it was the champion" in file.read_text(encoding="utf-8")
    assert "in use was version 3" in report.fetch_report(registry, registry.resolve("2")).read_text(encoding="utf-8")


def test_a_model_without_attention_offers_none_and_links_to_its_false_sentences(studio, show):
    def support(items, sentences):
        return [{it: 0.2 if "blue" in it else 0.9 for it in own} for own in sentences]

    studio.boxes = [[0, 0, 1, 1]] * 2
    studio.train("cup", checker=SimpleNamespace(name="checker", support=support, require_independent=lambda *_: None))
    page = show(studio.file)
    assert NO_BOXES in page.locator("#gallery").inner_text()
    assert page.locator("#gallery [tabindex], #gallery .with-script").count() == 0
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    worst = page.locator("#worst + .examples .written")
    assert is_on_screen(worst.first, page)
    assert worst.all_inner_texts() == ["A blue cup."] * 4
    assert "".join(worst.first.locator("mark").all_text_contents()) == "A blue cup."


def test_right_to_left_text_and_tall_photos_are_read_by_keyboard_on_any_screen(studio, show):
    studio.height = 150
    studio.train(" ".join(["كوب جميل على الطاولة"] * 25))  # After "A red", as after a brand in Latin letters.
    for screen in (PHONE, {"width": 1280, "height": 600}):
        page = show(studio.file, viewport=screen)
        examples = page.locator(".example")
        words, photo = examples.first.locator(".written span"), examples.first.locator(".photo")
        assert words.nth(2).bounding_box()["x"] > words.nth(3).bounding_box()["x"]
        assert words.first.evaluate("it => getComputedStyle(it).direction") == "rtl"
        box, shape = photo.bounding_box(), photo.locator("img").evaluate("it => it.naturalWidth / it.naturalHeight")
        assert box["width"] / box["height"] == pytest.approx(shape, rel=0.02)
        assert shape < 0.5

        page.get_by_role("group", name="Every score").focus()
        for key in ("Tab", "End", "Tab", "Tab", "End", "Shift+Tab", "Shift+Tab", "Home", "ArrowLeft"):
            page.keyboard.press(key)
            lit, word = page.locator(".example:has(.lit) .photo"), page.locator(".lit")
            assert is_on_screen(lit, page), key
            assert is_on_screen(word, page), key
            assert word.evaluate(IS_UNCOVERED), key
        assert words.nth(1).evaluate("it => it == document.activeElement")
        assert lit_quarters(photo) == [len(QUARTERS) - 1]

        labels = page.locator(".graphs text:visible")
        assert min(labels.evaluate_all("all => all.map(it => it.getBoundingClientRect().height)")) >= 12
        page.locator("summary").first.press("Enter")
        assert "الطاولة" in page.locator("details").first.inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]
