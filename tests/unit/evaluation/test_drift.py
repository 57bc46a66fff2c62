import json
import shutil

import numpy as np
import pytest
from two_shops import OURS, THEIRS, our_reference, photos, vectors, write_our_bundle
from typer.testing import CliRunner
from written_bundle import write_bundle

import paracap
from paracap.cli.app import app
from paracap.core.items import Item, Photo
from paracap.encoders.store import Store, write_store
from paracap.evaluation.drift import SIGNIFICANCE, distinct, fit_reference, measures, p_value, training_reference
from paracap.inference import familiarity
from paracap.inference.encoder import Regions
from paracap.inference.manifest import DRIFT_REFERENCE, read_manifest, update_manifest


def drifted(reference, given):
    directions = reference.subspace.directions(given)
    return p_value(reference, measures(reference, directions[distinct(directions)])) < SIGNIFICANCE


def with_variants(count, each, seed):
    """Alike, but no copies."""
    return vectors(OURS, count, seed).repeat(each, axis=0) + 0.45 * (vectors(OURS, count * each, seed + 1000) - 0.5)


@pytest.mark.parametrize(("theirs", "least", "most"), [(0, 0, 2), (60, 38, 40), (200, 38, 40)])
def test_how_often_drift_is_found_in_200_photos(theirs, least, most):
    trials = (np.vstack([vectors(OURS, 200 - theirs, seed), vectors(THEIRS, theirs, seed)]) for seed in range(40))
    assert least <= sum(drifted(our_reference(), it) for it in trials) <= most


def test_photos_that_all_differ_in_one_small_way_are_found_though_none_is_strange():
    marked = vectors(OURS, 200)
    marked[:, 0] += 0.07
    assert our_reference().familiarity(marked).mean() > 0.45
    assert drifted(our_reference(), marked)


def test_variants_are_not_taken_for_independent_photos():
    """The rate is over training sets too, since an unlucky one errs the same way every time."""

    def false_alarms(groups):
        references = [fit_reference(with_variants(100, 8, seed), groups) for seed in range(100, 110)]
        return sum(drifted(references[seed % 10], with_variants(25, 8, seed)) for seed in range(60))

    assert false_alarms(np.arange(100).repeat(8)) <= 3 < 30 < false_alarms(np.arange(800))


def test_familiarity_is_a_rank_among_fresh_photos_and_not_among_those_learned_from():
    reference = fit_reference(learned := vectors(OURS, 120, 100), np.arange(120))
    assert 0.45 < reference.familiarity(vectors(OURS, 500)).mean() < 0.7 < reference.familiarity(learned).mean()
    assert not drifted(reference, learned)
    strange = reference.familiarity(vectors(THEIRS, 50))
    assert (strange.max() < 0.01, len(set(strange))) == (True, 50)


def test_photos_that_all_give_one_vector_can_be_learned_from():
    reference = fit_reference(np.ones((40, 6), np.float32), np.arange(40))
    assert np.isfinite(reference.familiarity(np.eye(6, dtype=np.float32))).all()
    assert drifted(reference, vectors(OURS, 200)[:, :6] + np.float32([1, 0, 0, 0, 0, 0]))


def saved(folder, rows, splits):
    """The reference file of items with two photos each."""
    items = [Item(str(n), (Photo("a", "a"), Photo("b", "b")), split=it, group=f"{n:03}") for n, it in enumerate(splits)]
    rows = np.vstack([rows[0::2], rows[1::2]])[:, None].astype(np.float16)
    write_store(folder, [Regions(rows, np.zeros((len(rows), 1, 4)), np.ones((len(rows), 1), bool))], len(rows))
    if reference := training_reference(items, Store(folder)):
        reference.save(folder)
        return (folder / DRIFT_REFERENCE).read_bytes()
    return None


def test_the_file_follows_from_the_training_photos_alone_and_does_not_grow(tmp_path):
    rows = vectors(OURS, 1400)
    first = saved(tmp_path, rows[:700], ["train"] * 350)
    assert saved(tmp_path, rows[:740], ["train"] * 350 + ["val", "test"] * 10) == first
    assert len(saved(tmp_path, rows, ["train"] * 700)) == len(first) < 40_000
    assert saved(tmp_path, rows[:80], ["train"] * 29 + ["val"] * 11) is None


def test_no_component_is_a_photo_not_even_a_strange_one_with_many_copies():
    learned = np.vstack([vectors(OURS, 49), vectors(THEIRS, 1).repeat(30, axis=0)])
    subspace = fit_reference(learned, np.arange(79).clip(max=49)).subspace
    explained, _ = subspace.split(subspace.directions(learned))
    assert (len(subspace.components), explained.max() < 0.85, explained[-1] < 0.1) == (5, True, True)


@pytest.fixture
def drift(tmp_path):
    our_bundle = write_our_bundle(tmp_path / "ours")

    def run(contents, *options, model=our_bundle):
        shutil.rmtree(folder := tmp_path / "photos", ignore_errors=True)
        folder.mkdir()
        for number, content in enumerate(contents):
            (folder / f"{number:03}.png").write_bytes(content)
        return CliRunner().invoke(app, ["drift", str(folder), "--model", str(model), *options])

    return run


def test_the_command_gives_its_verdict_and_the_least_familiar(drift):
    given = photos(THEIRS, 10) + photos(OURS, 20)
    answer = json.loads(drift(given, "--json").stdout)
    assert (answer["drifted"], answer["photos"]) == (True, 30)
    assert sorted(it["image"][-7:] for it in answer["least_familiar"]) == [f"{n:03}.png" for n in range(10)]
    assert (ranks := [it["familiarity"] for it in answer["least_familiar"]]) == sorted(ranks)
    said = drift(given)
    assert (said.exit_code, said.stdout[:5], answer["least_familiar"][0]["image"] in said.stdout) == (0, "Drift", True)
    assert drift(photos(OURS, 30)).stdout.startswith("No drift")


def test_copies_count_once_and_an_unreadable_photo_is_left_out(drift):
    result = drift([b"no photo", *photos(OURS, 40), *photos(THEIRS, 1) * 60], "--json")
    answer = json.loads(result.stdout)
    assert (answer["drifted"], answer["photos"], answer["distinct"], result.exit_code) == (False, 100, 41, 0)
    assert "000.png" in result.stderr


def test_too_few_photos_get_no_test_and_none_is_an_error(drift):
    answer = json.loads(drift(photos(THEIRS, 3) * 10, "--json").stdout)
    assert (answer["drifted"], answer["p_value"], len(answer["least_familiar"])) == (False, None, 3)
    assert "drift" not in drift(photos(THEIRS, 3)).stdout.partition("\n")[0].lower()
    for nothing in ([], [b"no photo"]):
        assert isinstance(drift(nothing).exception, paracap.ParacapError)


def test_a_bundle_with_no_reference_or_a_newer_one_captions_and_drift_says_what_to_do(drift, tmp_path, monkeypatch):
    bundle, given = write_bundle(tmp_path / "bundle", "cup"), photos(OURS, 1)
    assert "export" in drift(given, model=bundle).exception.hint
    with monkeypatch.context() as patch:
        patch.setattr(familiarity, "REFERENCE_FORMAT", 2)
        our_reference().save(bundle)
    update_manifest(bundle, read_manifest(bundle).decode)
    assert "Upgrade" in drift(given, model=bundle).exception.hint
    assert paracap.load(bundle).caption(given)[0].endswith("cup.")
