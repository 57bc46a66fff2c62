"""What earlier releases stored still opens, and captions as it did. tests/samples/README.md describes the samples."""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import paracap
from paracap.core.workspace import Workspace


def then(sample):
    return json.loads((sample / "then.json").read_bytes())


def assert_captions_as(sample, model, version):
    expected = then(sample)["captions"][version]
    assert paracap.load(model).caption([sample / "photos" / name for name in expected]) == list(expected.values())


def test_bundles_caption_as_they_did(sample):
    assert_captions_as(sample, sample / "bundle", "2")
    assert_captions_as(sample, "champion", "2")
    assert_captions_as(sample, 1, "1")


def test_a_bundle_of_the_text_only_pretrained_policy_captions_as_it_did(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "samples" / "bundles" / "0.1.0-pretrained.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert_captions_as(tmp_path, tmp_path / "bundle", "1")


def test_the_registry_lists_rolls_back_and_promotes(sample, command):
    for now, before in zip(json.loads(command("models", "--json")), then(sample)["models"], strict=True):
        assert {key: now[key] for key in before} == before
    command("rollback")
    assert_captions_as(sample, "champion", "1")
    command("promote", "2")
    assert_captions_as(sample, "champion", "2")


def test_the_settings_and_the_sweep_open(sample, command):
    settings = Workspace.find().settings()
    assert (settings.names.model, settings.model.width, settings.train.epochs) == ("sample", 24, 3)
    trials = [line.split()[:2] for line in command("ablate", "grid.yaml", "--list").splitlines()[1:]]
    assert trials == [["updown", "0"], ["fc", "0"], ["updown", "1"], ["fc", "1"]]


def test_a_version_is_restored_with_its_data(sample, command):
    command("restore", "2", str(sample / "restored"))
    assert (sample / "restored/data/captions.csv").read_bytes() == Path("data/captions.csv").read_bytes()


@pytest.mark.slow
def test_new_data_trains_a_version_that_the_gate_compares_with_the_old_champion(sample, command):
    # They are given to test, where the gate looks for photos that neither model has met.
    with Path("data/new.csv").open("w", encoding="utf-8") as table:
        table.write("image,caption,split\n")
        for photo in sorted((sample / "photos").iterdir()):
            shutil.copy(photo, "data")
            table.write(f"{photo.name},This is {photo.stem}.,test\n")
    subprocess.run([sys.executable, "-m", "paracap", "run", "--set", "gate.min_photos=2"], check=True)
    *_, old, new = json.loads(command("models", "--json"))
    assert (old["aliases"], new["version"], new["against"]) == (["champion"], 3, 2)
    assert new["verdict"] in ("passed", "refused")
    assert_captions_as(sample, "champion", "2")
    assert paracap.load(3).caption(photo) != [""]
