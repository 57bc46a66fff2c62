"""The page, in a real browser."""

import itertools

import pytest
from colour_service import CATALOGUE, HeldEncoder, png, until
from playwright.sync_api import expect
from visiting import NO_CONNECTION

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
def registry(colour_bundle):
    class Registry(dict):
        """Each alias's number. Version 1 writes of cups, and version 2 of hats."""

        def resolver(self, reference):
            def resolve():
                if (number := self.get(reference, reference)) not in (1, 2):
                    raise NoSuchVersionError("Nothing is registered.", "Train one.")
                return Found(f"shop/{number}", str(number), lambda _: colour_bundle(["cup", "hat"][number - 1]))

            return resolve

    return Registry()


def drop(page, *paths):
    """From the disk, as a file manager does."""
    session, data = page.context.new_cdp_session(page), {"items": [], "files": list(map(str, paths))}
    for kind in ("dragEnter", "dragOver", "drop"):
        event = {"type": kind, "x": 100, "y": 100, "data": data | {"dragOperationsMask": 1}}
        session.send("Input.dispatchDragEvent", event)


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
    expect(page.locator(".paragraph")).to_have_text("A red cup. A red cup.")
    page.get_by_role("button", name="Remove a.png").press("Enter")
    expect(page.get_by_role("button", name="Choose photos")).to_be_focused()
    page.keyboard.press("Control+z")
    expect(page.get_by_role("button", name="Remove a.png")).to_be_focused()
    expect(page.locator(".paragraph")).to_have_text("A red cup. A red cup.")


def test_on_a_phone_with_a_token_and_a_challenger(start, visit, registry):
    client = start(token="sécret", challenger=registry.resolver("challenger"))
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

    registry["challenger"] = 2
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
    expect(page.locator(".paragraph")).to_have_text([HOSTILE, "", ""])
    expect(page.locator(".progress.problem")).to_contain_text([f"{HOSTILE}.png cannot be read", "more than the limit"])
    expect(page.locator(".words img, .words b")).to_have_count(0)


def test_a_service_with_no_model_says_so_and_a_photo_waits_for_one(start, visit, registry):
    page = visit(start(registry.resolver("champion")))
    expect(page.get_by_role("alert")).to_have_text("No model is loaded yet. Nothing is registered. Train one.")
    choose(page, {"a.png": png("red")})
    expect(page.locator(".progress")).to_contain_text("Waiting for a model")
    registry["champion"] = 1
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
    expect(page.locator(".card").first.locator(".aside").last).to_contain_text("b.png, Product Type")


def test_an_idle_page_follows_a_promotion_and_a_rollback(start, visit, registry):
    registry.update(champion=1, challenger=2)
    page = visit(start(registry.resolver("champion"), challenger=registry.resolver("challenger")), refusals=[404])
    choose(page, {"a.png": png("red"), "b.png": png("blue")})
    page.get_by_label("Compare with the challenger").check()
    paragraphs = ["A red cup.", "A red hat.", "A blue cup.", "A blue hat."]
    expect(page.locator(".paragraph")).to_have_text(paragraphs)
    expect(page.locator("h3")).to_have_text(["Champion · shop/1", "Challenger · shop/2"] * 2)

    registry.update(champion=2, challenger=None)
    expect(page.locator("#model")).to_have_text("Serving shop/2, the champion")
    expect(page.locator("h3")).to_have_text(["No longer served · shop/1", "Champion · shop/2"] * 2)
    expect(page.locator("#challenger")).to_contain_text("There is no challenger.")
    choose(page, {"c.png": png("green")})
    expect(page.locator(".paragraph")).to_have_text(["A green hat.", *paragraphs])

    registry.update(champion=1)
    expect(page.locator(".paragraph")).to_have_text(["A green cup.", "A green hat.", *paragraphs])
    expect(page.locator("h3")).to_have_text(["Champion · shop/1", "No longer served · shop/2"] * 3)


def test_a_pinned_version_is_called_what_it_is_and_is_not_compared_with_itself(start, visit, registry):
    registry.update(champion=1, challenger=2)
    aliases = {alias: registry.resolver(alias) for alias in registry}
    page = visit(start(registry.resolver(2), **aliases))
    choose(page, {"a.png": png("red")})
    expect(page.locator("#model")).to_have_text("Serving shop/2. The champion is shop/1")
    expect(page.locator("h3")).to_have_text(["Served · shop/2"])
    page.get_by_label("Compare with the challenger").check()
    expect(page.locator("#challenger")).to_contain_text("nothing to compare")
    expect(page.locator("h3")).to_have_text(["Challenger · shop/2"])
    registry.update(champion=2, challenger=None)
    expect(page.locator("h3")).to_have_text(["Champion · shop/2"])


def test_the_controls_that_are_shown_apply_or_the_page_says_why_not(start, visit, registry):
    page = visit(start(challenger=registry.resolver(2)))
    length, compare = page.get_by_label("Length in words"), page.get_by_label("Compare with the challenger")
    length.fill("6")
    page.evaluate(HAND_OVER, ["drop", list(png("red"))])
    expect(page.locator(".paragraph")).to_have_text(["A red cup. A red cup."])
    choose(page, {"b.png": png("blue")})
    expect(page.locator(".paragraph").first).to_have_text("A blue cup. A blue cup.")

    for wrong in ("0", "2.5", "six", "31"):
        length.fill(wrong)
        expect(page.locator("#length-problem")).to_contain_text("from 1 to 30")
    choose(page, {"c.png": png("green")})
    expect(page.locator(".progress").first).to_contain_text("Waiting for a valid length")
    expect(page.locator(".paragraph")).to_have_text(["", "A blue cup. A blue cup.", "A red cup. A red cup."])
    length.fill("3")
    expect(page.locator(".paragraph")).to_have_text(["A green cup.", "A blue cup.", "A red cup."])
    expect(page.locator("#length-problem")).to_be_empty()

    length.fill("6")
    compare.check()
    page.goto("about:blank")
    page.go_back()
    choose(page, {"a.png": png("red")})
    expect(page.locator(".paragraph")).to_have_text(["A red cup."])
    expect(length).to_be_empty()
    expect(compare).not_to_be_checked()


def test_a_restart_during_a_batch_keeps_what_is_finished_and_the_rest_goes_on(launch, visit, colour_bundle, tmp_path):
    arguments = (tmp_path, "--model", str(colour_bundle("cup")))
    client, sent = launch(*arguments), itertools.count(1)
    page = visit(client, refusals=[NO_CONNECTION])

    def kill_at_the_eighth(route):
        if next(sent) == 8:
            client.process.kill()
            client.process.wait()
        route.continue_()

    page.route("**/caption?*", kill_at_the_eighth)
    choose(page, {f"{number}.png": png("red") for number in range(12)})
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    finished = page.locator(".paragraph:not(:empty)").all_text_contents()
    assert 4 <= len(finished) < 8
    page.get_by_label("Length in words").fill("6")
    expect(page.locator(".progress")).to_contain_text(["Waiting for the service"] * 12)
    expect(page.locator(".paragraph:not(:empty)")).to_have_text(finished)
    expect(page.locator("#model")).to_be_empty()

    launch(*arguments, "--port", str(client.port))
    expect(page.locator(".paragraph")).to_have_text(["A red cup. A red cup."] * 12)
    expect(page.locator("#status")).to_have_text("Finished 12 photos.")
    expect(page.locator(".problem:not(:empty):visible")).to_have_count(0)


def test_a_hung_model_and_a_hung_service_are_reported_and_a_cut_is_not_retried_for_ever(start, visit, monkeypatch):
    client = start()
    encoder, page = HeldEncoder(client, monkeypatch), visit(client, refusals=[NO_CONNECTION])
    page.clock.install()

    def after_a_while(selector, text):
        until(lambda: page.clock.fast_forward(31_000) or text in page.locator(selector).first.text_content())

    try:
        choose(page, {"a.png": png("red")})
        after_a_while(".progress", "slow or stuck")
        page.route("**/page/state", lambda _: None)
        after_a_while("#problem", "does not answer")
        expect(page.locator(".progress")).to_contain_text("Waiting for the service")
    finally:
        encoder.open.set()
    page.unroute("**/page/state")
    expect(page.locator(".paragraph")).to_have_text("A red cup.")

    page.route("**/caption?*", lambda route: route.abort())
    choose(page, {"b.png": png("blue"), "c.png": png("green")})
    expect(page.locator(".progress.problem")).to_contain_text(["connection is lost"] * 2)
    page.unroute("**/caption?*")
    page.get_by_role("button", name="Try again with b.png").click()
    expect(page.locator(".paragraph")).to_have_text(["A blue cup.", "", "A red cup."])


def test_a_dropped_folder_is_read_and_a_file_renamed_since_keeps_its_paragraph(start, visit, tmp_path):
    folder = tmp_path / "shoot"
    # A browser lists a hundred entries at a time.
    others = {f"{number}.txt": b"" for number in range(150)} | {"._2.png": b"", "__MACOSX/2.png": b""}
    for name, content in ({"10.PNG": png("blue"), "2.png": png("red"), "more/2.png": png("green")} | others).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    (tmp_path / "empty").mkdir()
    page = visit(start(), refusals=[NO_CONNECTION])
    expect(page.get_by_role("button", name="Choose photos")).to_be_visible()
    drop(page, tmp_path / "empty")
    expect(page.locator("#notice")).to_contain_text("holds no photo")
    drop(page, folder)
    expect(page.locator("h2")).to_have_text(["shoot/2.png", "shoot/10.PNG", "shoot/more/2.png"])
    expect(page.locator(".paragraph")).to_have_text(["A red cup.", "A blue cup.", "A green cup."])

    for name in ("2.png", "10.PNG"):
        (folder / name).rename(tmp_path / name)
    page.get_by_label("Length in words").fill("6")
    expect(page.locator(".progress.problem")).to_contain_text(["shoot/2.png has been moved", "10.PNG has been moved"])
    expect(page.locator(".paragraph")).to_have_text(["A red cup.", "A blue cup.", "A green cup. A green cup."])
    expect(page.get_by_role("alert")).to_be_empty()
    for name in ("2.png", "10.PNG"):
        (tmp_path / name).rename(folder / name)
    page.get_by_role("button", name="Retry all").click()
    expect(page.locator(".paragraph")).to_have_text([f"A {it} cup. A {it} cup." for it in ("red", "blue", "green")])


def test_one_press_removes_one_photo_which_can_be_undone_and_a_new_photo_comes_into_sight(start, visit):
    page, names = visit(start()), ["a.png", "b.png", "c.png", "d.png"]
    choose(page, dict.fromkeys(names, png("red", (40, 400))))
    expect(page.locator(".paragraph")).to_have_text(["A red cup."] * 4)
    box = page.get_by_role("img", name="a.png").bounding_box()
    assert box["height"] / box["width"] == pytest.approx(10, rel=0.01)
    page.get_by_role("button", name="Remove a.png").dblclick()
    expect(page.locator("h2")).to_have_text(names[1:])
    for _ in range(3):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    expect(page.locator("h2")).to_have_text(names[2:])
    page.get_by_role("button", name="Remove all").click()
    for first in (2, 1, 0):
        page.get_by_role("button", name="Undo").press("Enter")
        expect(page.locator("h2")).to_have_text(names[first:])

    page.locator(".card").last.scroll_into_view_if_needed()
    expect(page.locator(".card").first).not_to_be_in_viewport()
    page.evaluate(HAND_OVER, ["drop", list(png("blue"))])
    expect(page.get_by_text("A blue cup.", exact=True)).to_be_in_viewport(ratio=1)


def test_right_to_left_text_reads_and_is_walked_from_the_right_even_after_a_latin_word(start, visit, colour_bundle):
    bundle = colour_bundle("كوب", green="أخضر")
    page = visit(start(lambda: Found("shop/1", "cup", lambda _: bundle)), viewport={"width": 320, "height": 640})
    choose(page, {"صورة.png": png("green")})
    expect(page.locator(".paragraph")).to_have_text("A أخضر كوب.")
    first, second, third = (word.bounding_box() for word in page.locator(".word").all())
    card = page.locator(".words").bounding_box()
    assert first["x"] > second["x"] > third["x"]
    assert first["x"] + first["width"] == pytest.approx(card["x"] + card["width"], abs=1)
    page.locator(".word").first.press("ArrowLeft")
    expect(page.locator("figcaption")).to_have_text("“أخضر”: most at the left")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
