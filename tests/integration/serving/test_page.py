"""The page, in a real browser."""

import pytest
from colour_service import CATALOGUE, png, until
from playwright.sync_api import expect

from paracap.inference.captioner import Captioner
from paracap.registry.reference import Found, NoSuchVersionError

HOSTILE = "<img src=x onerror=alert(1)><b>=1+1"
# How dark the shade is over the left and the right of the photo.
# It reads a copy, since Chromium warns of a canvas that is read twice.
SHADE = """it => {
    const copy = new OffscreenCanvas(it.width, it.height).getContext("2d", { willReadFrequently: true });
    copy.drawImage(it, 0, 0);
    return [0.2, 0.8].map(x => copy.getImageData(x * it.width, it.height / 2, 1, 1).data[3]);
}"""
HAND_OVER = """([kind, bytes]) => {
    const files = new DataTransfer();
    files.items.add(new File([new Uint8Array(bytes)], `${kind}.png`));
    const options = { bubbles: true, cancelable: true, clipboardData: files, dataTransfer: files };
    document.body.dispatchEvent(kind === "drop" ? new DragEvent(kind, options) : new ClipboardEvent(kind, options));
}"""


@pytest.fixture
def visit(browser):
    """Fails the test if the page asked another host, or logged an error other than a refusal that the test expects."""
    expect.set_options(timeout=60_000)
    visits = []

    def visit(client, refusals=(), **options):
        page = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options).new_page()
        home, faults = f"http://127.0.0.1:{client.port}/", []
        page.on("request", lambda it: it.url.removeprefix("blob:").startswith(home) or faults.append(it.url))
        page.on("console", lambda it: any(f"status of {n}" in it.text for n in refusals) or faults.append(it.text))
        page.on("pageerror", lambda it: faults.append(it))
        page.on("dialog", lambda it: faults.append(it.message))
        page.goto(home)
        visits.append((page, faults))
        return page

    yield visit
    for page, faults in visits:
        page.context.close()
        assert faults == []


def choose(page, files):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose photos").press("Enter")
    chooser.value.set_files([{"name": name, "mimeType": "image/png", "buffer": it} for name, it in files.items()])


def test_by_keyboard_from_a_photo_to_its_attention_and_the_clipboard(start, visit):
    page = visit(start())
    choose(page, {"a.png": png("red")})
    expect(page.locator("#status")).to_have_text("a.png, Champion: A red cup.")
    expect(page.get_by_text("is a draft")).to_be_visible()
    page.get_by_role("button", name="Remove a.png").focus()
    for key in ("Tab", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("figcaption")).to_have_text("“red”: most at the left")
    assert page.locator("canvas.on").evaluate(SHADE) == [0, 200]
    page.get_by_text("cup.", exact=True).hover()
    assert page.locator("canvas.on").evaluate(SHADE) == [200, 0]
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#status")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == "A red cup."

    page.get_by_label("Length in words").fill("6")
    page.keyboard.press("Enter")
    expect(page.locator(".paragraph")).to_have_text("A red cup. A red cup.")
    page.get_by_role("button", name="Remove a.png").press("Enter")
    expect(page.get_by_role("button", name="Choose photos")).to_be_focused()


def test_on_a_phone_with_a_token_and_a_challenger(start, visit, colour_bundle):
    versions = []

    def challenger():
        if not versions:
            raise NoSuchVersionError("No such alias.", "Choose another.")
        return versions[0]

    client = start(token="sécret", challenger=challenger)
    page = visit(client, viewport={"width": 320, "height": 640}, has_touch=True, color_scheme="dark")
    token, compare = page.get_by_label("asks for its token"), page.get_by_label("Compare with the challenger")
    expect(token).to_be_focused()
    for typed, problem in [("wrong", "That is not the service's token."), ("sécret", "")]:
        token.fill(typed)
        token.press("Enter")
        expect(page.get_by_role("alert", include_hidden=True)).to_have_text(problem)
    for kind, colour in [("drop", "green"), ("paste", "blue")]:
        page.evaluate(HAND_OVER, [kind, list(png(colour, (900, 600)))])
    compare.tap()
    expect(page.locator("#challenger")).to_contain_text("There is no challenger.")
    expect(compare).not_to_be_checked()

    versions.append(Found("shop/2", "hat", lambda _: colour_bundle("hat")))
    until(lambda: client.post("/challenger", headers={"Authorization": "Bearer sécret".encode()}).json()["ready"])
    compare.tap()
    expect(page.locator(".paragraph")).to_have_text(["A blue cup.", "A blue hat.", "A green cup.", "A green hat."])
    expect(page.locator("h3")).to_have_text(["Champion · shop/1", "Challenger · shop/2"] * 2)
    page.get_by_text("blue", exact=True).last.tap()
    expect(page.locator("figcaption").first).to_contain_text("most at the left")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    compare.tap()
    expect(page.locator(".paragraph")).to_have_count(2)


def test_a_doubtful_sentence_is_marked_in_words_and_is_copied_without_them(start, visit, checked_bundle):
    client = start(lambda: Found("shop/1", "cup", lambda _: checked_bundle))
    client.service.watcher.first_poll.result(120)
    page = visit(client)
    choose(page, {"a.png": png("#ff0000")})
    expect(page.locator("#status")).to_have_text("a.png, Champion: A red cup. Sentences in doubt: 0 of 1.")
    expect(page.get_by_role("listitem")).to_have_count(0)
    page.locator("summary").press("Enter")
    expect(page.get_by_role("listitem")).to_have_text(["100% A red cup."])
    page.get_by_role("button", name="Remove all").click()
    choose(page, {"b.png": png("#009900"), "c.png": png("#000066")})
    expect(page.get_by_role("listitem")).to_have_text(["60% A green cup. Doubtful", "40% A blue cup. Probably false"])
    page.get_by_role("button", name="Copy the draft for b.png").click()
    expect(page.locator("#status")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == "A green cup."


def test_names_paragraphs_and_errors_stay_text(start, visit, monkeypatch):
    monkeypatch.setattr(Captioner, "describe", lambda _, items, *__: [HOSTILE] * len(items))
    page = visit(start(max_megapixels=0.001), refusals=[413, 415])
    choose(page, {HOSTILE: png("red"), f"{HOSTILE}.png": b"no photo", "large.png": png("red", (99, 99))})
    expect(page.locator("#status")).to_have_text("Finished 3 photos. 2 had an error.")
    expect(page.locator("h2")).to_have_text([HOSTILE, f"{HOSTILE}.png", "large.png"])
    expect(page.locator(".paragraph")).to_contain_text(
        [HOSTILE, f"{HOSTILE}.png cannot be read", "more than the limit"]
    )
    expect(page.locator(".words img, .words b")).to_have_count(0)


def test_a_service_with_no_model_says_so_and_a_photo_can_be_tried_again(start, visit, colour_bundle):
    versions = []

    def champion():
        if not versions:
            raise NoSuchVersionError("Nothing is registered.", "Train one.")
        return versions[0]

    client = start(champion)
    page = visit(client, refusals=[503])
    expect(page.get_by_role("alert")).to_have_text("No model is loaded yet. Nothing is registered. Train one.")
    choose(page, {"a.png": png("red")})
    expect(page.locator(".paragraph")).to_contain_text("No model is loaded yet.")
    versions.append(Found("shop/1", "cup", lambda _: colour_bundle("cup")))
    until(lambda: client.readiness()["ready"])
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".paragraph")).to_have_text("A red cup.")


def test_each_card_keeps_the_fields_and_the_photos_that_it_was_added_with(start, visit, colour_bundle):
    catalogue = colour_bundle("cup", **CATALOGUE | {"fields": (HOSTILE, "Product Type")})
    client = start(
        lambda: Found("shop/1", "cup", lambda _: catalogue),
        challenger=lambda: Found("shop/2", "hat", lambda _: colour_bundle("hat")),
    )
    client.service.watcher.first_poll.result(120)
    page = visit(client, viewport={"width": 320, "height": 640})
    expect(page.locator("#fields label")).to_have_text([HOSTILE, "Product Type"])
    photos = {"a.png": png("#900000"), "b.png": png("blue")}
    page.get_by_label("Product Type").fill("<b>Vase")
    choose(page, photos)
    page.get_by_label("Product Type").fill("Jug")
    page.get_by_label("show one item").check()
    choose(page, photos)
    expect(page.locator(".paragraph")).to_have_text(["A blue Jug.", "A red <b>Vase.", "A blue <b>Vase."])
    expect(page.locator("h2")).to_have_text(["a.png, b.png", "a.png", "b.png"])
    expect(page.locator(".given")).to_have_text(["Product Type: Jug", *["Product Type: <b>Vase"] * 2])
    expect(page.get_by_label("Product Type")).to_have_value("Jug")
    assert page.evaluate("document.documentElement.scrollWidth") == 320

    page.get_by_label("Compare with the challenger").check()  # It reads no field, and one photo.
    expect(page.locator(".card").first.locator(".paragraph")).to_have_text(["A blue Jug.", "A red hat."])
