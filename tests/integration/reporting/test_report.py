"""The report, against a real registry and in a real browser. The bundle is four small graphs with known attention."""

import io
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner
from written_bundle import write_bundle

from paracap.cli.app import app
from paracap.cli.summary import print_summary
from paracap.cli.versions import models
from paracap.components import register
from paracap.core.errors import ParacapError
from paracap.core.files import file_digest, read_json, read_json_lines, write_json, write_text
from paracap.core.items import Item
from paracap.core.settings.params import edit_params
from paracap.data.dataset import save_items
from paracap.encoders.cache import FeatureCache
from paracap.encoders.store import write_store
from paracap.encoders.support import CachedChecker
from paracap.evaluation import reports
from paracap.inference.captioner import Captioner
from paracap.inference.manifest import ENCODER_INFO, FACTS
from paracap.metrics.names import NGRAM_METRICS
from paracap.pipeline.scaffold import create_workspace
from paracap.registry import promotion, report
from paracap.registry.client import connect
from paracap.registry.gate import run_gate
from paracap.registry.versions import Registry
from paracap.text.fact_learning import learn_facts

HOSTILE = "\"'><img src=x onerror=alert(1)>=SUM(A1){{7*7}}"
BREAKS_OUT = "</title></script></style><script>alert(2)</script>"
COLOURS = ("red", "lime", "blue")
QUARTERS = [[0, 0, 0.5, 0.5], [0.5, 0, 1, 0.5], [0, 0.5, 0.5, 1], [0.5, 0.5, 1, 1]]


class Studio:
    def __init__(self, registry):
        self.registry, self.workspace, self.client = registry, registry.workspace, registry.client
        self.file = self.workspace.reports / report.REPORT
        # It looks at the last quarter for the colour, and else at the first.
        self.boxes, self.height = QUARTERS[::-1], 40

    def train(self, noun, train=range(9), val=range(9, 21), test=(), fields=lambda n: {}, **measuring):
        """Leave what the stages would, and register it."""
        workspace, photos = self.workspace, []
        for split, numbers in (("train", train), ("val", val), ("test", test)):
            for n in numbers:
                file = workspace.root / "data" / f"{n}{HOSTILE}.png"
                Image.new("RGB", (40 + n, self.height), COLOURS[n % 3]).save(file)
                texts = (f"A {COLOURS[n % 3]} {fields(n).get('brand', 'cup')}.", f"{HOSTILE} {BREAKS_OUT} {n}")
                photos.append(replace(Item.of_photo(file.name, file_digest(file), split, texts), fields=fields(n)))
        save_items(workspace.photos_file, photos)
        write_json(workspace.split_summary, {"images": "data"})
        if facts := learn_facts(photos):
            facts.save(workspace.bundle / FACTS)
        bundle = Captioner(write_bundle(workspace.bundle, noun, self.boxes, "lime", HOSTILE, tuple(fields(0))))
        cache = FeatureCache(workspace.feature_cache, file.parent)
        write_json(workspace.encoder / ENCODER_INFO, bundle.encoder.info.model_dump())
        write_store(workspace.features, cache.batches(bundle.encoder, photos), len(photos))
        for path in (workspace.vocabulary_file, workspace.bank_file, workspace.model / "weights"):
            write_text(path, noun)
        history = [{"epoch": 1, "val_cider": 3.0, "loss_xe": 2.0}, {"epoch": 2, "val_cider": 5.0, "reward": 0.0}]
        write_json(workspace.model / "history.json", history)
        write_json(workspace.model / "training.json", {"fingerprint": noun, "best_epoch": 2})
        metrics = [*NGRAM_METRICS, *workspace.settings().evaluate.metrics]  # METEOR would start Java.
        self.warnings = reports.write_reports(
            workspace.reports, bundle, photos, cache, None, metrics=metrics, **measuring
        )
        self.register()

    def set(self, *assignments):
        write_text(self.workspace.params_file, edit_params(self.workspace.params_file, assignments))

    def register(self):
        register.run(self.workspace, self.workspace.settings())

    def description(self, number):
        return self.client.get_model_version(self.registry.name, str(number)).description


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A workspace whose first version says "hat" of cups."""
    workspace = create_workspace(tmp_path_factory.mktemp("first") / "studio", "demo", None, None)
    with connect(workspace) as client, pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "paracap.registry.register.save_pyfunc", lambda it, to: shutil.copytree(it, to / "artifacts/bundle")
        )
        Studio(Registry(client, workspace)).train("hat")
        yield workspace


@pytest.fixture
def studio(first, tmp_path, monkeypatch):
    root = shutil.copytree(first.root, tmp_path / "studio")
    monkeypatch.chdir(root)
    with connect(workspace := replace(first, root=root, home=root)) as client:
        yield Studio(Registry(client, workspace))


@pytest.fixture
def show(browser):
    """Opens a file. It may then ask for nothing else, log nothing and raise no dialog."""
    events = []

    def show(file, **options):
        page = browser.new_page(reduced_motion="reduce", **options)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda it: events.append(it))
        page.on("request", lambda it: it.url.startswith((file.as_uri(), "data:", "blob:")) or events.append(it))
        page.goto(file.as_uri())
        return page

    yield show
    for context in browser.contexts:
        context.close()
    assert events == []


def lit_quarters(photo):
    pixels = np.asarray(Image.open(io.BytesIO(photo.screenshot(animations="disabled"))).convert("RGB")).max(2)
    height, width = pixels.shape
    return [
        at
        for at, (x, y, _, _) in enumerate(QUARTERS)
        if pixels[int((y + 0.25) * height), int((x + 0.25) * width)] > 200
    ]


def comparison(page):
    """Each table's rows, as the writer's name and its CIDEr."""
    return [
        {
            cells[0].split("\n")[0]: cells[3].split()[0]
            for cells in (it.locator("th, td").all_inner_texts() for it in rows)
        }
        for rows in (table.locator("tbody tr").all() for table in page.locator(".comparison").all())
    ]


def test_the_pointer_and_the_keyboard_light_the_photo(first, show):
    page = show(first.reports / report.REPORT)
    photo, words = page.locator(".photo").first, page.locator(".written").first.locator("span")
    assert lit_quarters(photo) == [0, 1, 2, 3]
    words.nth(1).hover()
    assert lit_quarters(photo) == [3]
    page.mouse.move(0, 0)
    assert lit_quarters(photo) == [0, 1, 2, 3]
    page.get_by_role("group", name="Every score").focus()
    for key, lit in (("Tab", [0]), ("ArrowRight", [3]), ("Tab", [0, 1, 2, 3])):
        page.keyboard.press(key)
        assert lit_quarters(photo) == lit


def test_it_works_in_the_sandbox_of_mlflows_artifact_view(first, show, tmp_path):
    write_text(tmp_path / "view.html", '<iframe sandbox="allow-scripts" width="1000" height="600"></iframe>')
    page, load = (
        show(tmp_path / "view.html"),
        "(it, html) => it.src = URL.createObjectURL(new Blob([html], {type: 'text/html'}))",
    )
    page.locator("iframe").evaluate(load, (first.reports / report.REPORT).read_text(encoding="utf-8"))
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="Gallery").click()
    assert frame.locator("#gallery").bounding_box()["y"] < 100
    frame.locator(".written span[tabindex]").nth(1).hover()
    assert lit_quarters(frame.locator(".photo").first) == [3]


def test_hostile_texts_stay_text_and_a_phone_without_scripts_reads_it_all(studio, show):
    studio.train("<script>")
    page = show(studio.file, viewport={"width": 360, "height": 700}, java_script_enabled=False)
    assert page.locator(".example bdi").first.inner_text().endswith(f"{HOSTILE}.png")
    assert page.locator(".reference").nth(1).inner_text().rpartition(" ")[0] == f"{HOSTILE} {BREAKS_OUT}"
    assert page.locator(".written").first.inner_text().endswith(" <script>.")
    assert HOSTILE in page.locator("#card").inner_text()
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 12)
    assert page.locator(".curves figcaption").all_text_contents() == [
        "CIDEr on val 5",
        "Text reward 0",
        "Cross-entropy loss",
    ]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert "<img" not in studio.description(2).replace("\\<", "")


def test_a_catalogue_shows_what_its_photos_and_its_fields_add(studio, show):
    studio.train("cup", fields=lambda n: {"title": HOSTILE, "brand": ("Halden", "Ostrava", "Brisa", "Kvarn")[n % 4]})
    val = read_json(studio.workspace.reports / "metrics.json")["val"]
    assert [val[name] for name in ("own_brand", "names_brand", "contradicted")] == [100, 100, 0]
    assert val["swapped_photos"]["own_brand"] == 100 > val["swapped_fields"]["own_brand"]
    page = show(studio.file)
    table = page.get_by_role("group", name="Fields, val")
    controls = ["Swapped photos", "Swapped fields", "Nearest title"]
    assert table.locator("tbody th").all_inner_texts() == ["Version 2", *controls, "People's texts"]
    assert [float(it.split()[0]) for it in table.locator(".ahead b + small").all_inner_texts()] == [
        round(val["cider"] - val[name]["cider"], 1) for name in ("swapped_photos", "swapped_fields", "nearest_title")
    ]
    assert page.locator(".reference").first.inner_text().startswith(f"title: {HOSTILE}\nbrand: ")


def test_the_champion_is_shown_on_the_photos_that_are_new_to_both(studio, show, monkeypatch):
    champion = read_json(studio.workspace.reports / "metrics.json")["val"]["cider"]
    with monkeypatch.context() as patch:
        patch.setattr(report, "_caption_for_a_while", None)  # It has logged what it says of these photos.
        studio.train("cup")
    own = read_json(studio.workspace.reports / "metrics.json")["val"]
    ((ours, theirs, nearest, fixed, wrong),) = (map(float, table.values()) for table in comparison(show(studio.file)))
    assert [ours, theirs, wrong] == [round(it, 1) for it in (own["cider"], champion, own["wrong_image"]["cider"])]
    assert nearest == ours > theirs
    assert fixed < ours / 2

    # The champion was trained on three of these, has written about twelve, and has to be run on six.
    studio.train("mug", train=range(6), val=range(6, 27))
    page = show(studio.file)
    assert page.locator(".comparison caption").all_inner_texts() == [
        f"On the same {n} validation photos" for n in (18, 21)
    ]
    assert list(comparison(page)[0]) == ["Version 3", "Version 1"]


def by_sentence(paragraphs, references, images):
    return [{text: 0.25} for text in paragraphs]


def test_the_users_metric_is_logged_shown_and_gates(studio, monkeypatch, pytestconfig):
    workspace, name, other = studio.workspace, "my_metric:Colours", f"{__name__}:by_sentence"
    source = Path(shutil.copy(pytestconfig.rootpath / "tests/examples/my_metric.py", workspace.root))
    studio.set(f"evaluate.metrics=['{name}', '{other}']")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(workspace.root)
        studio.train("cup", test=range(21, 51))
    del sys.modules["my_metric"]  # The gate must find it by itself.

    version = studio.registry.resolve("2")
    for scores in (version.scores, studio.client.get_run(version.run_id).data.metrics):
        assert scores[f"val.{name}"] > scores[f"val.wrong_image.{name}"] > 0
    row = read_json_lines(workspace.reports / "predictions/val.jsonl")[0]
    assert (row[name], row["sentences"]) == (1, {other: {"A red cup.": 0.25}})
    assert f">{name}</th>" in studio.file.read_text(encoding="utf-8")
    assert "Colours 0.667 (" in studio.description(2)

    def verdict(*assignments):
        studio.set(*assignments)
        assert run_gate(workspace)
        return studio.registry.resolve("2").verdict

    # Both versions name the same colours, though only this one knows a cup from a hat.
    assert [verdict(), verdict(f"gate.metric={name}"), verdict("gate.margin=0.01")] == ["passed", "refused", "passed"]
    assert float(studio.registry.tags(version)[f"gate.challenger.{name}"]) == pytest.approx(2 / 3, abs=1e-5)
    assert not run_gate(workspace)
    write_text(source, f"{source.read_text()}\n# An edit reopens the verdict.\n")
    assert run_gate(workspace)


def test_nothing_is_drawn_again_until_something_changes(studio, monkeypatch, capsys):
    studio.train("cup")
    drawn = studio.file.read_bytes()
    studio.file.unlink()
    studio.register()
    assert studio.file.read_bytes() == drawn
    promotion.promote(studio.registry, studio.registry.resolve("2"), "by hand.")
    monkeypatch.setattr(report, "_gather", None)
    studio.register()
    assert capsys.readouterr().err == ""
    assert studio.file.read_bytes().partition(b"<main>")[2] == drawn.partition(b"<main>")[2] != b""


def test_a_failure_to_draw_costs_only_the_report(studio, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(report, "render", lambda run: 1 / 0)
        studio.train("cup")
    assert "its report was not made: ZeroDivisionError" in capsys.readouterr().err
    assert (studio.registry.resolve("challenger").version, studio.file.exists()) == (2, False)
    with pytest.raises(ParacapError, match="Version 2 has no report"):
        report.fetch_report(studio.registry, studio.registry.resolve("2"))
    for photo in studio.workspace.photo_folder().glob("*.png"):
        photo.unlink()
    assert "file cannot be read now" in report.update_report(studio.registry).read_text(encoding="utf-8")


def test_a_report_is_not_made_from_the_halves_of_two_runs(studio):
    photos = studio.workspace.photos_file
    write_text(photos, photos.read_text().replace("cup", "jug"))
    with pytest.raises(ParacapError, match="have changed since the model was scored"):
        report.update_report(studio.registry)


def test_the_version_carries_the_card_until_a_person_describes_it(studio):
    for part in ("9 train, 12 val", "val, 12 photos:** CIDEr", "objective=crl", "not stated"):
        assert part in studio.description(1)
    studio.train("hat", val=range(9, 24))
    assert "val, 15 photos" in studio.description(1)
    studio.client.update_model_version(studio.registry.name, "1", "Ours.")
    studio.train("hat")
    assert studio.description(1) == "Ours."


def test_the_command_shows_any_versions_report_and_git_sees_none(studio, monkeypatch):
    opened, first_report = [], studio.file.read_bytes()
    monkeypatch.setenv("BROWSER", "unused")
    monkeypatch.setattr("webbrowser.open", opened.append)
    studio.train("cup")
    assert CliRunner().invoke(app, ["report"]).stdout == f"{studio.file}\n"
    fetched = Path(CliRunner().invoke(app, ["report", "--model", "champion", "--no-open"]).stdout.strip())
    assert (fetched.read_bytes(), opened) == (first_report, [studio.file.as_uri()])
    ignored = subprocess.run(["git", "check-ignore", studio.file, fetched], capture_output=True, text=True).stdout
    assert len(ignored.splitlines()) == 2


def test_truth_is_shown_with_its_baselines_marks_sentences_and_gates(studio, tmp_path, capsys, monkeypatch):
    def support(items, sentences):
        return [{it: 0.2 if "blue" in it else 0.9 if "cup" in it else 0.6 for it in own} for own in sentences]

    checker = SimpleNamespace(name="some/checker@abc", support=support, require_independent=lambda *arguments: None)
    (tmp_path / "untuned").mkdir()
    untuned = Captioner(write_bundle(tmp_path / "untuned", "hat", QUARTERS[::-1], green="lime"))
    studio.train("cup", test=range(21, 33), checker=checker, untuned=untuned)
    scores = studio.registry.resolve("2").scores
    found = [scores[key] for key in ("val.truth", "test.untuned.truth", "val.references.truth", "val.words")]
    assert "val.untuned.truth" not in scores
    assert found == pytest.approx([200 / 3, 140 / 3, 200 / 3, 3])

    page = studio.file.read_text()
    marked = re.findall(r'<mark title="Support (.*?)">(?:<span.*?>)?(\w+)', page)
    assert set(marked) == {("0.20", word) for word in ("A", "blue", "cup")}
    print_summary(studio.workspace, studio.workspace.root)
    for text in (page, studio.description(2).replace("\\", ""), " ".join(capsys.readouterr().out.split())):
        assert all(it in text for it in ("by some/checker.", "Coverage", "Over the untuned model: truth +20.0 ("))
    models(as_json=False)
    assert "Val truth" in capsys.readouterr().out

    monkeypatch.setattr("paracap.registry.gate.measuring_checker", lambda *arguments: checker)
    studio.set("gate.min_photos=12")
    run_gate(studio.workspace)
    assert "Truth +20.0 (" in studio.registry.resolve("2").reason


def test_a_checker_that_cannot_be_fetched_costs_only_the_truth_scores(studio):
    def offline():
        raise ParacapError("It could not be downloaded.", "")

    studio.train("cup", checker=CachedChecker(offline, None))
    scores = read_json(studio.workspace.reports / "metrics.json")["val"]
    assert (scores["cider"] > 0, "truth" in scores) == (True, False)
    assert any("Truth was not measured" in it and "could not be downloaded" in it for it in studio.warnings)
