"""When the gate acts, and on which photos. The verdicts themselves are given."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from paracap.cli.versions import models, promote
from paracap.core.errors import ParacapError
from paracap.core.files import write_json, write_json_lines
from paracap.data.dataset import load_items, save_items
from paracap.encoders.support import CachedChecker
from paracap.evaluation.gate import Verdict
from paracap.inference.captioner import Captioner
from paracap.registry import gate, promotion
from paracap.registry.load import load
from paracap.registry.training_record import INHERITED, SeenSplits


def bundle(fields=(), checker=None):
    loaded = Mock(fields=fields, checker=checker)
    loaded.known = partial(Captioner.known, loaded)
    return loaded


@pytest.fixture(autouse=True)
def given(monkeypatch):
    """The result of each comparison, and what it was asked."""
    given = SimpleNamespace(result="passed", photos=[], attempts=[], meanwhile=lambda: None)

    def compare(champion, challenger, items, added, cache, settings, attempt, checker):
        given.photos.append(tuple({int(it.photo.digest) for it in part} for part in (items, added)))
        given.attempts.append(attempt)
        given.meanwhile()
        return Verdict(given.result, "As given.", {"gain": 1.5})

    monkeypatch.setattr(gate, "compare", compare)
    monkeypatch.setattr(gate, "Captioner", lambda folder: bundle())
    return given


def test_it_uses_only_photos_that_trained_and_tuned_neither_model_nor_its_ancestors(shop, given):
    write_json(shop.workspace.model / INHERITED, SeenSplits.of(shop.items([20], [22], [21]), []).to_json())
    shop.train(train=range(3, 8), test=[0, 1, *range(12, 70), 100], val=[10, 11])
    assert gate.run_gate(shop.workspace)
    assert given.photos == [(set(range(12, 70)) - {20, 21}, set(range(50, 70)))]


def test_a_record_of_format_1_rules_out_all_that_it_may_have_been_tuned_on(empty):
    seen = SeenSplits.from_json({"trained": ["0"], "held_out": ["1"]}).inheriting(SeenSplits.from_json(["2"]))
    assert (seen.trained | seen.tuned).unseen(empty.items([], range(4))) == empty.items([], [3])


def test_each_challenger_of_a_champion_is_one_more_attempt_and_a_new_champion_starts_again(shop, given):
    given.result = "refused"
    for _ in range(2):
        shop.train()
        gate.run_gate(shop.workspace)
    shop.client.delete_model_version(shop.registry.name, "2")
    shop.set("gate.margin=1")
    gate.run_gate(shop.workspace)
    save_items(shop.workspace.photos_file, shop.items(range(10), range(10, 60)))
    given.result = "passed"
    gate.run_gate(shop.workspace)
    shop.train(test=range(10, 61))
    gate.run_gate(shop.workspace)
    assert given.attempts == [1, 2, 2, 3, 1]


def test_it_decides_once_and_never_undoes_a_rollback(shop):
    assert not gate.run_gate(shop.workspace)
    shop.train()
    assert gate.run_gate(shop.workspace)
    assert shop.aliases == [[], ["champion"]]
    promotion.rollback(shop.registry)
    shop.set("gate.margin=5")
    assert not gate.run_gate(shop.workspace)
    assert (shop.champion, shop.events) == (1, [("promotion", 2), ("rollback", 1)])


def test_a_version_waits_for_a_person_and_is_compared_again_under_other_settings(shop):
    shop.set("gate.promote=manual")
    version = shop.train()
    assert [gate.run_gate(shop.workspace) for _ in range(2)] == [True, False]
    assert (shop.champion, shop.registry.resolve("challenger").verdict) == (1, "passed")
    assert shop.registry.tags(version)["gate.gain"] == "1.5"
    shop.set("gate.promote=auto", "gate.min_photos=41")
    assert gate.run_gate(shop.workspace)
    assert (shop.champion, shop.registry.resolve("2").verdict) == (1, "too-few-photos")
    assert "gate.gain" not in shop.registry.tags(version)
    assert shop.events == [("waiting", 2), ("refusal", 2)]


def test_a_champion_that_is_chosen_during_the_comparison_is_kept(shop, given):
    shop.train()
    shop.train()
    given.meanwhile = lambda: shop.move_in_mlflow(2)
    gate.run_gate(shop.workspace)
    assert shop.champion == 2


def test_a_champion_whose_training_photos_are_unknown_is_not_compared(shop, given):
    shop.export()
    shop.promote(shop.register().version)
    shop.train()
    gate.run_gate(shop.workspace)
    assert (shop.champion, shop.registry.resolve("3").verdict, given.photos) == (2, "not-comparable", [])
    assert not gate.run_gate(shop.workspace)
    shop.promote(1)
    assert gate.run_gate(shop.workspace)
    assert (shop.champion, shop.registry.resolve("3").against) == (3, 1)


def test_a_champion_is_not_compared_without_a_field_that_it_reads(shop, given, monkeypatch):
    def decide(fields):
        first, *others = load_items(shop.workspace.photos_file)
        save_items(shop.workspace.photos_file, [replace(first, fields=fields), *others])
        monkeypatch.setattr(gate, "Captioner", Mock(side_effect=[bundle(), bundle(("Title", "Brand"))]))
        gate.run_gate(shop.workspace)
        return shop.registry.resolve("2")

    shop.train()
    version = decide({"Title": "Cup", "Vendor": "Acme"})
    assert (shop.champion, version.verdict, given.attempts) == (1, "not-comparable", [])
    assert version.reason.endswith("fields that the data no longer has: Brand.")
    assert decide({"Title": "Cup", "brand": "Acme"}).verdict == "passed"


def test_nothing_passes_while_the_checker_cannot_be_loaded(shop, given):
    write_json(shop.workspace.root / "empty" / "config.json", {})
    shop.set("evaluate.checker=empty")
    shop.train()
    gate.run_gate(shop.workspace)
    version = shop.registry.resolve("2")
    assert (shop.champion, version.verdict, given.attempts) == (1, "not-comparable", [])
    assert "Truth cannot be compared" in version.reason
    shop.set("evaluate.checker=null")
    assert (gate.run_gate(shop.workspace), shop.champion) == (True, 2)


def test_a_champion_is_not_measured_by_the_checker_in_its_bundle(shop, monkeypatch):
    bundled, measuring = (SimpleNamespace(name="some/checker", info=Mock()) for _ in range(2))
    ours, theirs = bundle(), bundle(checker=bundled)
    monkeypatch.setattr(gate, "Captioner", Mock(side_effect=[ours, theirs]))
    checker = CachedChecker(lambda: measuring, cache=None)
    monkeypatch.setattr(gate, "measuring_checker", lambda *arguments: checker)
    shop.train()
    gate.run_gate(shop.workspace)
    assert (shop.champion, "The champion was written to please" in shop.registry.resolve("2").reason) == (1, True)


def test_promote_says_when_a_version_was_compared_with_another_champion(shop, capsys):
    shop.set("gate.promote=manual")
    shop.train()
    shop.train()
    gate.run_gate(shop.workspace)
    shop.promote(2)
    promote("3")
    assert "never compared with version 2" in capsys.readouterr().err
    assert shop.champion == 3


def test_no_version_becomes_champion_by_itself_once_that_alias_is_taken_away(shop, monkeypatch):
    monkeypatch.setattr(gate, "objection", lambda *arguments: None)
    shop.client.delete_registered_model_alias(shop.registry.name, "champion")
    gate.choose_first_champion(shop.registry, shop.train())
    assert gate.run_gate(shop.workspace)
    assert (shop.aliases, shop.registry.resolve("2").verdict) == ([[], ["challenger"]], "not-comparable")


def test_a_first_version_that_writes_one_text_waits_and_a_later_sound_one_is_the_first(empty, monkeypatch, capsys):
    shop, reports = empty, empty.workspace.reports
    shop.train()
    write_json(reports / "metrics.json", {"val": {}})
    write_json_lines(reports / "predictions" / "val.jsonl", [{"paragraph": "A ball."}] * 5)
    for _ in range(2):
        gate.choose_first_champion(shop.registry, shop.registry.current())
        assert not gate.run_gate(shop.workspace)
    (waiting,) = shop.registry.versions()
    assert (waiting.aliases, waiting.verdict, shop.events) == (["challenger"], "refused", [("refusal", 1)])

    models()
    with pytest.raises(ParacapError) as error:
        load()
    assert all(waiting.reason in it and "paracap promote 1" in it for it in (capsys.readouterr().out, str(error.value)))

    monkeypatch.setattr(gate, "objection", objection := Mock(return_value=None))
    gate.choose_first_champion(shop.registry, shop.train())
    assert shop.aliases == [[], ["champion"]]
    objection.assert_called_once_with(reports, 1)  # The earlier refusal raises the bar.


def test_an_experiment_is_compared_only_when_asked_and_never_becomes_champion_by_itself(empty, monkeypatch):
    shop = empty
    monkeypatch.setattr(gate, "objection", lambda *arguments: None)
    monkeypatch.setenv("DVC_EXP_BASELINE_REV", "abc")
    gate.choose_first_champion(shop.registry, shop.train())
    assert shop.aliases == [["challenger"]]
    shop.promote(1)
    shop.train()
    assert [gate.run_gate(shop.workspace), gate.run_gate(shop.workspace, asked=True)] == [False, True]
    assert (shop.champion, shop.registry.resolve("challenger").verdict) == (1, "passed")
