"""Drafts go out as Label Studio's tasks, and its export comes back as decisions."""

import json
from contextlib import chdir
from datetime import UTC, datetime
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from colour_service import png
from review_shop import OTHERS, SAMPLE
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.core.errors import ParacapError
from paracap.core.settings.schema import DataSettings
from paracap.data.checks import check
from paracap.data.readers.source import read_source
from paracap.data.reviews import ReviewLog
from paracap.registry import reviews
from paracap.review.order import uniform_hash

DRAFT = "A red cup."


class Studio:
    """Its export has the shape of Label Studio 1.23's."""

    def __init__(self, shop, bundle):
        self.shop, self.bundle, self.log = shop, bundle, ReviewLog(shop.workspace)

    def run(self, *words):
        with chdir(self.shop.workspace.root):
            return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)

    def send(self, *words):
        (file := self.shop.workspace.root / "tasks.json").unlink(missing_ok=True)
        self.done = self.run("to-label-studio", "--out", file, "--model", self.bundle, *words)
        self.tasks = {task["data"]["item"]: task for task in json.loads(file.read_text())}
        return self.tasks

    def export(self, annotations):
        tasks = [
            {"id": at, "data": self.tasks[name]["data"], "predictions": [at], "annotations": own}
            for at, (name, own) in enumerate(annotations.items(), 1)
        ]
        (file := self.shop.workspace.root / "export.json").write_text(json.dumps(tasks))
        return file

    def receive(self, annotations):
        self.done = self.run("from-label-studio", self.export(annotations))
        return {it.item: (it.action, it.text) for it in self.log.decisions()}


@pytest.fixture
def studio(shop, colour_bundle, monkeypatch):
    monkeypatch.setattr(reviews, "record_reviews", lambda *_: None)
    return Studio(shop.stock(*((name, "red", "", "Cup") for name in "abcde")), colour_bundle("cup"))


def annotation(*texts, day=1, reject=False, **more):
    result = [{"type": "textarea", "from_name": "caption", "to_name": "image", "value": {"text": list(texts)}}]
    result += [{"type": "choices", "from_name": "verdict", "value": {"choices": ["Reject"]}}] * reject
    return {"completed_by": 7, "result": result, "updated_at": f"2025-03-{day:02}T10:00:00.123456Z", **more}


def test_a_task_has_what_its_config_shows_and_its_draft_as_a_prediction(shop, studio, cups):
    filled = shop.stock(("cap", "blue green", "", "<i>Cap</i> & co"), ("mug", "red", "Our mug.")).fill(cups)
    (shop.folder / "images/0-1.png").rename(shop.folder / "images/é #1.png")
    filled.write_text(filled.read_text().replace("0-1.png", "é #1.png"))
    (task,) = studio.send(filled).values()

    paths = [unquote(it.removeprefix("/data/local-files/?d=")) for it in task["data"]["images"]]
    assert paths == ["images/0-0.png", "images/é #1.png"]
    assert "#" not in task["data"]["images"][1]
    assert f"DOCUMENT_ROOT={shop.folder}\n" in studio.done.stderr
    assert task["data"]["fields"] == {"title": "Cap & co"}
    (prediction,) = task["predictions"]
    assert (prediction["model_version"], prediction["result"][0]["value"]) == ("shop/1", {"text": ["A blue cup."]})
    assert 0 < prediction["score"] <= 1

    tags = list(ElementTree.fromstring(studio.done.stdout).iter())
    assert {it[1:] for tag in tags for it in tag.attrib.values() if it.startswith("$")} <= task["data"].keys()
    assert {prediction["result"][0][it] for it in ("from_name", "to_name")} <= {tag.get("name") for tag in tags}

    (task,) = studio.send(filled, "--document-root", shop.folder.parent).values()
    assert task["data"]["images"][0].endswith("?d=shop/images/0-0.png")
    with pytest.raises(ParacapError, match="--document-root"):
        studio.send(filled, "--document-root", shop.workspace.root)


def test_annotations_become_decisions_once_and_their_items_wait_no_more(studio):
    studio.send()
    annotations = {
        "a": [annotation(f" {DRAFT}\n", completed_by={"email": "first@example.org"})],
        "b": [annotation("A mug.\nIt is red.", day=3), annotation("A jug.", day=2), annotation(was_cancelled=True)],
        "c": [annotation(DRAFT, reject=True)],
        "d": [annotation(DRAFT, was_cancelled=True)],
        "e": [],
    }
    decided = {"a": ("approve", DRAFT), "b": ("edit", "A mug.\nIt is red."), "c": ("reject", "")}
    assert studio.receive(annotations) == decided
    first, _, last = studio.log.decisions()
    assert (first.reviewer, last.time) == ("first@example.org", datetime(2025, 3, 3, 10, 0, 0, 123456, UTC))
    assert (last.model, last.draft) == (studio.tasks["b"]["predictions"][0]["model_version"], DRAFT)
    assert (last.fields, (studio.log.photo_folder / last.photos[0]).exists()) == ({"title": "Cup"}, True)

    logged = studio.log.file.read_bytes()
    studio.receive(annotations | {"a": [annotation(DRAFT, day=9)]})
    assert studio.log.file.read_bytes() == logged
    assert studio.send().keys() == {"d", "e"}


def test_a_later_decision_an_undo_and_an_erasure_all_outlast_an_import(studio):
    studio.send()
    studio.receive({name: [annotation(DRAFT)] for name in "abc"})
    a, b, c = studio.log.decisions()
    later = {"time": datetime(2025, 3, 5, tzinfo=UTC)}
    studio.log.append(a.model_copy(update=later | {"id": "1", "follows": a.id, "action": "edit", "text": "Ours."}))
    studio.log.append(b.model_copy(update=later | {"id": "2", "follows": b.id, "action": "undo"}))
    studio.log.erase(c.key)

    again = {"a": [annotation("Theirs.", day=4)], "b": [annotation(DRAFT)], "c": [annotation(DRAFT)]}
    assert studio.receive(again) == {"a": ("edit", "Ours.")}
    assert not (studio.log.photo_folder / c.photos[0]).exists()
    assert studio.receive({"a": [annotation("Theirs.", day=6)]}) == {"a": ("edit", "Theirs.")}


def test_only_the_sample_that_was_taken_in_turn_counts(shop, studio):
    sample = sorted(SAMPLE[:5], key=uniform_hash)
    shop.stock(*((name, "red") for name in sample + OTHERS[:9]))
    order = list(studio.send())
    assert [order[4], order[9], *order[11:]] == sample

    skipped = {sample[1]: [annotation(was_cancelled=True)]}
    studio.receive({name: [annotation(DRAFT)] for name in (sample[0], sample[2], sample[4], OTHERS[0])} | skipped)
    assert {it.item for it in studio.log.decisions() if it.sampled} == {sample[0], sample[2]}


def test_a_rejected_item_is_out_of_the_next_versions_sample(shop, studio, colour_bundle):
    first, second = sorted(SAMPLE[:2], key=uniform_hash)
    shop.stock((first, "red"), (second, "red"))
    studio.send()
    studio.receive({first: [annotation(reject=True)]})
    studio.bundle = colour_bundle("hat")
    studio.receive({name: [annotation("A red hat.", day=2)] for name in studio.send()})
    assert {it.item: it.sampled for it in studio.log.decisions()} == {first: False, second: True}


def test_rejected_words_do_not_go_out_again_from_another_model(studio):
    studio.send()
    studio.receive({"a": [annotation(reject=True)]})
    (first,) = studio.log.decisions()
    studio.log.append(first.model_copy(update={"id": "1", "follows": first.id, "model": "shop/1"}))
    assert studio.send().keys() == set("bcde")


def test_what_cannot_be_logged_is_listed_and_no_path_in_the_export_is_read(shop, studio, tmp_path):
    studio.send()
    (tmp_path / "private.png").write_bytes(png("green"))
    studio.tasks["a"]["data"]["images"] = [str(tmp_path / "private.png")]
    (shop.folder / "images/1-0.png").write_bytes(png("blue"))
    texts = {"a": [DRAFT], "b": [DRAFT], "c": [], "d": [DRAFT, "A mug."], "e": ["A" * 20_001]}

    assert studio.receive({name: [annotation(*own)] for name, own in texts.items()}) == {"a": ("approve", DRAFT)}
    assert (studio.done.exit_code, "Not logged (4)" in studio.done.stderr) == (2, True)
    assert [it.read_bytes() for it in studio.log.photo_folder.iterdir()] == [png("red")]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"paracap"', '"other"', "not Label Studio's export"),
        ('"annotations"', '"other"', "not Label Studio's export"),
        ("}]}]", "", "not valid JSON"),
        ("2025-03-02", "yesterday", "entry 2, is damaged"),
        ('"format": 1', '"format": 2', "newer"),
        ('"item": "', '"item": "other ', "None of the annotated items"),
    ],
)
def test_a_bad_or_foreign_export_writes_nothing(studio, old, new, cause):
    studio.send()
    file = studio.export({"a": [annotation(DRAFT)], "b": [annotation(DRAFT, day=2)]})
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(ParacapError, match=cause):
        studio.run("from-label-studio", file)
    assert (studio.log.file.exists(), studio.log.photo_folder.exists()) == (False, False)


def statuses(shop, file):
    with chdir(shop.folder):
        source = read_source(file, shop.folder, DataSettings(path=str(file), fields=["title"]))
    return [(it.text, it.status, it.fields) for it in check(source).usable]


def test_as_data_an_unchanged_draft_is_approved_and_a_rejected_one_is_no_text(shop, studio):
    studio.send()
    file = studio.export({"a": [annotation(DRAFT)], "b": [annotation("A mug.")], "c": [annotation(DRAFT, reject=True)]})
    assert statuses(shop, file) == [(DRAFT, "approved", {"title": "Cup"}), ("A mug.", "edited", {"title": "Cup"})]


def test_as_data_another_models_prediction_is_no_reference_either(shop, studio):
    own = [
        {"predictions": [annotation(DRAFT)], "annotations": [annotation("a red cup", "A mug.")]},
        {"predictions": [2], "annotations": [annotation("A jug.", prediction=annotation("A jug."))]},
        {"predictions": [3], "annotations": [annotation(DRAFT, prediction={})]},
    ]
    tasks = [{"id": at, "data": {"image": f"images/{at}-0.png", "title": ""}} | it for at, it in enumerate(own)]
    (file := shop.folder / "export.json").write_text(json.dumps(tasks))
    found = {text: status for text, status, _ in statuses(shop, file)}
    assert found == {"a red cup": "approved", "A mug.": "written", "A jug.": "approved", DRAFT: "written"}
