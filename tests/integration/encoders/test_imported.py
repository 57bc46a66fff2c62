"""Imported features, from the files to a paragraph."""

import base64
import json
import shutil

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import paracap
from paracap.cli.app import app
from paracap.cli.summary import truth_lines
from paracap.components import evaluate, run_component
from paracap.core.errors import ParacapError
from paracap.core.files import read_json, read_json_lines
from paracap.core.items import Item, in_split
from paracap.core.settings.schema import EvaluateSettings, FeatureSettings
from paracap.data.dataset import load_items
from paracap.encoders.cache import FeatureCache
from paracap.encoders.imported import import_features
from paracap.encoders.store import Store
from paracap.evaluation.bundle import caption_items
from paracap.evaluation.drift import fit_reference
from paracap.inference.manifest import read_manifest, update_manifest
from paracap.pipeline import dvc_repo
from paracap.pipeline.dvc_file import update_dvc_file
from paracap.policies.base import PolicyConfig
from paracap.policies.storage import new_policy, save_policy
from paracap.text.vocabulary import Vocabulary


def vectors_of(number, width=6):
    return np.random.default_rng(number).normal(size=(2 + number % 5, width)).astype(np.float32)


def row(number, name=None, width=6):
    vectors = vectors_of(number, width)
    arrays = np.tile(np.float32([10, 10, 40, 30]), (len(vectors), 1)), vectors
    cells = [number if name is None else name, 80, 60, len(vectors), *(base64.b64encode(it).decode() for it in arrays)]
    return "\t".join(map(str, cells)) + "\n"


@pytest.fixture(scope="module")
def workspace(new_workspace):
    made = new_workspace("features.encoder=bottom up", "features.regions=4", "features.trained_on=Visual Genome")
    (made.root / "bottom up").mkdir()
    (made.root / "bottom up" / "all.tsv").write_text("".join(map(row, range(29, -1, -1))))
    for stage in ("split", "features"):
        run_component(made, stage)
    torch.manual_seed(0)
    made.model.mkdir()
    config = PolicyConfig(made.settings().model, Vocabulary.load(made.vocabulary_file), 6, 4)
    save_policy(new_policy(config), made.model)
    run_component(made, "export")
    return made


def test_each_photo_gets_its_own_first_regions_and_a_mask_for_fewer(workspace):
    store = Store(workspace.features)
    for place, item in enumerate(load_items(workspace.photos_file)):
        expected, found = vectors_of(int(item.photo.image[-6:-4]))[:4], store.take([place])
        assert found.mask[0].tolist() == [slot < len(expected) for slot in range(4)]
        np.testing.assert_array_equal(found.vectors[found.mask], expected.astype(np.float16))
        np.testing.assert_allclose(found.boxes[0, 0], [1 / 8, 1 / 6, 1 / 2, 1 / 2])


def test_the_manifest_says_that_the_encoder_is_absent(workspace):
    encoder = read_json(workspace.bundle / "manifest.json")["encoder"]
    assert [encoder[key] for key in ("kind", "name", "trained_on")] == ["absent", "bottom up", "Visual Genome"]


def test_caption_takes_features_and_writes_what_was_scored(workspace, tmp_path):
    bundle, photos = paracap.load(workspace.bundle), in_split(load_items(workspace.photos_file), "test")
    cache = FeatureCache.of(workspace)
    scored = caption_items(bundle, photos, cache)
    numbers = [int(item.photo.image[-6:-4]) for item in photos]
    assert len(set(scored)) > 1

    (tmp_path / "new.tsv").write_text("".join(map(row, numbers)))
    assert bundle.caption(tmp_path / "new.tsv") == scored
    vectors = vectors_of(numbers[0])
    np.savez(tmp_path / "one.npz", x=vectors, bbox=[[10, 10, 40, 30]] * len(vectors), image_w=80, image_h=60)
    assert bundle.caption((tmp_path / "one.npz").read_bytes()) == scored[:1]

    np.savez(tmp_path / "unboxed.npz", feat=vectors)
    done = CliRunner().invoke(app, ["caption", str(tmp_path), "--model", str(workspace.bundle), "--json"])
    *good, bad = map(json.loads, done.stdout.splitlines())
    assert [line["image"] for line in good] == [*map(str, numbers), str(tmp_path / "one.npz")]
    assert [line["paragraph"] for line in good] == scored + scored[:1]
    assert ("have no boxes" in bad["error"], done.exit_code) == (True, 2)

    with pytest.raises(ParacapError, match="not in the workspace, and cannot be made"):
        caption_items(bundle, photos, FeatureCache(tmp_path / "empty", workspace.photo_folder()))


def test_evaluate_reports_retrieval_or_why_it_cannot(workspace, tiny_judge, monkeypatch, capsys):
    def evaluated(judge):
        settings = workspace.settings().model_copy(update={"evaluate": EvaluateSettings(judge=judge)})
        evaluate.run(workspace, settings)
        details = read_json(workspace.reports / "details.json")
        return details["test"], " ".join(truth_lines(details)), capsys.readouterr().err

    monkeypatch.setenv("PATH", "")  # No Java, since METEOR takes seconds to start.
    monkeypatch.delenv("JAVA_HOME", raising=False)
    details, summary, _ = evaluated(None)
    assert "retrieval" not in details
    assert "retrieval" not in summary
    rows = read_json_lines(workspace.reports / "predictions" / "test.jsonl")
    assert details["unsupported"]["paragraphs"] == np.mean([bool(row["unsupported"]) for row in rows])

    details, summary, _ = evaluated(str(tiny_judge))
    assert (details["retrieval"]["photos"], details["retrieval"]["independent"]) == (len(rows), True)
    assert tiny_judge.name in summary

    shutil.copytree(tiny_judge, workspace.root / "models" / "bottom up")
    details, summary, notes = evaluated("models/bottom up")
    assert not details["retrieval"]["independent"]
    assert "not independent" in summary
    assert "the model's own encoder" in notes

    details, summary, notes = evaluated("no/such/judge")
    assert set(details["retrieval"]) == {"judge", "not_measured"}
    assert all("not measured" in text and "no/such/judge is neither" in text for text in (summary, notes))


def test_drift_says_what_a_model_of_few_photos_needs(workspace):
    result = CliRunner().invoke(app, ["drift", str(workspace.root / "bottom up"), "--model", str(workspace.bundle)])
    assert "--single-item export" in result.exception.hint


def test_drift_takes_features_too(workspace, tmp_path):
    bundle = shutil.copytree(workspace.bundle, tmp_path / "bundle")
    learned = np.stack([vectors_of(number)[:4].mean(axis=0) for number in range(100, 300)])
    fit_reference(learned, np.arange(200)).save(bundle)
    update_manifest(bundle, read_manifest(bundle).decode)
    result = CliRunner().invoke(app, ["drift", str(workspace.root / "bottom up"), "--model", str(bundle), "--json"])
    assert (json.loads(result.stdout)["photos"], json.loads(result.stdout)["drifted"]) == (30, False)


def test_caption_says_why_it_cannot_take_a_photo(workspace, data):
    photo, why = next(data.glob("*.png")), "features imported from bottom up, and its bundle has no encoder"
    for given in (photo, photo.read_bytes()):
        with pytest.raises(ParacapError, match=why):
            paracap.load(workspace.bundle).caption(given)
    assert why in str(CliRunner().invoke(app, ["caption", str(data), "--model", str(workspace.bundle)]).exception)


@pytest.mark.parametrize(
    ("names", "rows", "message"),
    [
        (["1.jpg", "2.jpg"], [row(1), row(3)], r"no features for 1 of the 2 photos: 2\.jpg\. It has them for 3"),
        (["a/1.jpg", "b/01.jpg"], [row(1)], r"does not tell a/1\.jpg from b/01\.jpg"),
        (["1.jpg"], [row(1), row(1), row(2, "1.jpg")], "different features in line 1 of .* and in line 3"),
        (["1.jpg", "Dog.jpg"], [row(1), row(2, "pets/dog", width=7)], "line 2 of .* are 7 wide"),
    ],
)
def test_features_that_do_not_fit_the_photos_are_refused(tmp_path, names, rows, message):
    (tmp_path / "a.tsv").write_text("".join(rows))
    photos = [Item.of_photo(name, name, "train", ()) for name in names]
    with pytest.raises(ParacapError, match=message):
        import_features(FeatureSettings(encoder=str(tmp_path / "a.tsv")), photos, tmp_path / "store")


def test_npz_files_without_boxes_are_matched_by_name(tmp_path):
    for number in (1, 2):
        np.savez(tmp_path / f"{number}.jpg.npz", feat=vectors_of(number))
    photos = [Item.of_photo(name, name, "train", ()) for name in ("2.jpg", "1.jpg")]
    info = import_features(FeatureSettings(encoder=str(tmp_path)), photos, tmp_path / "store")
    found = Store(tmp_path / "store").take([0])
    assert not info.has_boxes
    np.testing.assert_array_equal(found.vectors[found.mask], vectors_of(2).astype(np.float16))
    assert found.boxes[found.mask].tolist() == [[0, 0, 1, 1]] * 4


def test_dvc_notices_when_the_files_change(new_workspace, tmp_path, monkeypatch):
    (file := tmp_path / "all #1.tsv").write_text("".join(map(row, range(24))))
    workspace = new_workspace(f"features.encoder={file}")
    monkeypatch.chdir(workspace.root)
    update_dvc_file(workspace)
    run_component(workspace, "split")
    assert [dvc_repo.reproduce(workspace, "features") for _ in range(2)] == [True, False]

    before = read_json(workspace.encoder / "encoder.json")
    file.write_text("".join(row(number + 1, number) for number in range(24)))
    assert dvc_repo.reproduce(workspace, "features")
    assert read_json(workspace.encoder / "encoder.json") != before
