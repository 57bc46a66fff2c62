"""Promotions, and when the gate acts, against a real registry. The bundles are checksums and the verdicts are given."""

import shutil
from dataclasses import replace

import pytest

from paracap.cli.versions import promote as promote_command
from paracap.core.errors import ParacapError
from paracap.core.files import read_json, write_json, write_text
from paracap.core.items import Item
from paracap.core.settings.params import edit_params
from paracap.core.settings.schema import DecodeSettings
from paracap.data.dataset import save_items
from paracap.evaluation.gate import Verdict
from paracap.inference import manifest
from paracap.pipeline import retraining
from paracap.pipeline.runner import refresh_inputs
from paracap.pipeline.scaffold import create_workspace
from paracap.pipeline.warm_start import fetch_start, find_start
from paracap.registry import gate, promotion
from paracap.registry.client import connect
from paracap.registry.training_record import INHERITED, Exposure, keep_record, read_exposure
from paracap.registry.versions import CHAMPION, Registry

FILES = (manifest.ENCODER_GRAPH, manifest.START_GRAPH, manifest.STEP_GRAPH, manifest.SELECT_GRAPH, manifest.VOCABULARY)


def photos(train, test, val=()):
    parts = {"train": train, "val": val, "test": test}
    return [Item.of_photo(f"{n}.png", str(n), split, ("A.",)) for split, part in parts.items() for n in part]


class Shop:
    def __init__(self, registry):
        self.registry, self.workspace, self.client = registry, registry.workspace, registry.client
        self.judged, self.attempts, self.result = [], [], "passed"

    def train(self, train=range(10), test=range(10, 50), val=range(100, 110), record=True):
        workspace = self.workspace
        save_items(workspace.photos_file, photos(train, test, val))
        write_json(workspace.split_summary, {"images": "images"})
        for name in FILES:
            write_text(workspace.bundle / name, name)
        for file in (workspace.model / "weights", workspace.vocabulary_file):
            write_text(file, "")
        preprocessing = manifest.Preprocessing(size=8, mean=(0,), std=(1,))
        self.info = manifest.OnnxInfo(name="none", revision=None, preprocessing=preprocessing, graph_digest="")
        write_json(workspace.encoder / manifest.ENCODER_INFO, self.info.model_dump())
        decode = DecodeSettings(beam=max((it.version for it in self.registry.versions()), default=0) + 1)
        manifest.write_manifest(workspace.bundle, "updown", self.info, decode)
        self.registry.register(self.client.create_run("1").info.run_id)
        if record:
            keep_record(self.registry)

    def judge(self, champion, challenger, photos, added, cache, settings, attempt):
        self.judged.append(tuple({int(it.photo.digest) for it in part} for part in (photos, added)))
        self.attempts.append(attempt)
        return Verdict(self.result, "As given.", {"gain": 1.5})

    def set(self, *assignments):
        write_text(self.workspace.params_file, edit_params(self.workspace.params_file, assignments))

    def move_in_mlflow(self, number):
        self.client.set_registered_model_alias(self.registry.name, CHAMPION, str(number))

    def promote(self, number):
        return promotion.promote(self.registry, self.registry.resolve(str(number)), "by hand.")

    @property
    def champion(self):
        return self.registry.with_alias(CHAMPION).version


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    workspace = create_workspace(tmp_path_factory.mktemp("empty") / "shop", "demo", None, None, ["gate.promote=auto"])
    for name in ("metrics.json", "details.json"):
        write_json(workspace.reports / name, {})
    with connect(workspace) as client:
        client.create_experiment("test", workspace.mlflow_artifacts.as_uri())
    return workspace


@pytest.fixture
def shop(empty, tmp_path, monkeypatch, webhook):
    root = shutil.copytree(empty.root, tmp_path / "shop")
    with connect(replace(empty, root=root, home=root)) as client:
        shop = Shop(Registry(client, replace(empty, root=root, home=root)))
        monkeypatch.setattr(
            "paracap.registry.versions._save_pyfunc", lambda it, to: shutil.copytree(it, to / "artifacts/bundle")
        )
        monkeypatch.setattr(gate, "judge", shop.judge)
        monkeypatch.setattr(gate, "Captioner", lambda bundle: type("Loaded", (), {"encoder": shop}))
        shop.train()
        shop.promote(1)
        webhook.heard.clear()
        yield shop


def events(webhook):
    return [(it["event"], it["version"]) for it in webhook.heard]


def test_rollback_goes_back_through_promotions_from_the_shell_and_from_mlflow_alike(shop, webhook):
    for _ in range(3):
        shop.train()
    shop.move_in_mlflow(3)
    assert shop.promote(2).version == 3
    shop.move_in_mlflow(4)
    assert [promotion.rollback(shop.registry).version for _ in range(3)] == [2, 3, 1]
    assert events(webhook) == [("promotion", n) for n in (3, 2, 4)] + [("rollback", n) for n in (2, 3, 1)]
    with pytest.raises(ParacapError, match="no earlier champion"):
        promotion.rollback(shop.registry)
    assert shop.champion == 1


def test_rollback_passes_over_a_deleted_version_and_nothing_promotes_a_damaged_one(shop):
    for number in (2, 3):
        shop.train()
        shop.promote(number)
    shop.client.delete_model_version(shop.registry.name, "2")
    assert promotion.rollback(shop.registry).version == 1
    (shop.registry.fetch_bundle(shop.registry.resolve("3")) / manifest.STEP_GRAPH).write_text("torn")
    with pytest.raises(ParacapError, match="damaged"):
        shop.promote(3)
    assert shop.champion == 1


def test_the_gate_uses_only_photos_that_trained_and_tuned_neither_model_nor_its_ancestors(shop):
    write_json(shop.workspace.model / INHERITED, Exposure.of(photos([20], [22], [21]), []).to_json())
    shop.train(train=range(3, 8), test=[0, 1, *range(12, 70), 100], val=[10, 11])
    assert gate.run_gate(shop.workspace)
    assert shop.judged == [(set(range(12, 70)) - {20, 21}, set(range(50, 70)))]


def test_a_record_of_format_1_rules_out_all_that_it_may_have_been_tuned_on():
    exposure = Exposure.from_json({"trained": ["0"], "held_out": ["1"]}).inheriting(Exposure.from_json(["2"]))
    assert (exposure.trained | exposure.tuned).unseen(photos([], range(4))) == photos([], [3])


def test_each_challenger_of_a_champion_is_one_more_attempt_and_a_new_champion_starts_again(shop):
    shop.result = "refused"
    for _ in range(2):
        shop.train()
        gate.run_gate(shop.workspace)
    shop.client.delete_model_version(shop.registry.name, "2")
    shop.set("gate.margin=1")
    gate.run_gate(shop.workspace)
    save_items(shop.workspace.photos_file, photos(range(10), range(10, 60)))
    shop.result = "passed"
    gate.run_gate(shop.workspace)
    shop.train(test=range(10, 61))
    gate.run_gate(shop.workspace)
    assert shop.attempts == [1, 2, 2, 3, 1]


def test_the_gate_judges_once_and_never_undoes_a_rollback(shop, webhook):
    assert not gate.run_gate(shop.workspace)
    shop.train()
    assert gate.run_gate(shop.workspace)
    assert [it.aliases for it in shop.registry.versions()] == [[], ["champion"]]
    promotion.rollback(shop.registry)
    shop.set("gate.margin=5")
    assert not gate.run_gate(shop.workspace)
    assert (shop.champion, events(webhook)) == (1, [("promotion", 2), ("rollback", 1)])


def test_a_version_waits_for_a_person_and_is_judged_again_under_other_settings(shop, webhook):
    shop.set("gate.promote=manual")
    shop.train()
    assert [gate.run_gate(shop.workspace) for _ in range(2)] == [True, False]
    assert (shop.champion, shop.registry.resolve("challenger").verdict) == (1, "passed")
    shop.set("gate.promote=auto", "gate.min_photos=41")
    assert gate.run_gate(shop.workspace)
    assert (shop.champion, shop.registry.resolve("2").verdict) == (1, "too-few-photos")
    assert "gate.gain" not in shop.registry.tags(shop.registry.resolve("2"))
    assert events(webhook) == [("waiting", 2), ("refusal", 2)]


def test_a_champion_chosen_while_the_gate_was_judging_is_kept(shop, monkeypatch):
    shop.train()
    shop.train()
    monkeypatch.setattr(gate, "judge", lambda *given: shop.move_in_mlflow(2) or shop.judge(*given))
    gate.run_gate(shop.workspace)
    assert shop.champion == 2


def test_a_champion_whose_training_photos_are_unknown_is_not_compared(shop):
    shop.train(record=False)
    shop.promote(2)
    shop.train()
    gate.run_gate(shop.workspace)
    assert (shop.champion, shop.registry.resolve("3").verdict, shop.judged) == (2, "not-comparable", [])
    assert not gate.run_gate(shop.workspace)
    shop.promote(1)
    assert gate.run_gate(shop.workspace)
    assert (shop.champion, shop.registry.resolve("3").against) == (3, 1)


def test_promote_says_when_the_gate_compared_a_version_with_another_champion(shop, monkeypatch, capsys):
    shop.set("gate.promote=manual")
    shop.train()
    shop.train()
    gate.run_gate(shop.workspace)
    shop.promote(2)
    monkeypatch.chdir(shop.workspace.root)
    promote_command("3")
    assert "It passed against version 1, and was never compared with version 2." in capsys.readouterr().err
    assert shop.champion == 3


def test_registering_a_deleted_version_again_writes_into_no_file_that_another_shares(shop, tmp_path):
    shop.train()
    shared = tmp_path / "the champion's"
    shared.hardlink_to(shop.registry.fetch_bundle(shop.registry.resolve("2")) / manifest.ENCODER_GRAPH)
    run = shop.registry.resolve("2").run_id
    shop.client.delete_model_version(shop.registry.name, "2")
    shop.registry.register(run)
    assert shop.registry.holding(shop.workspace.bundle)
    assert shared.stat().st_nlink == 1


def test_a_clone_whose_stages_lack_a_rewards_file_has_no_news_for_that(shop):
    workspace, committed = shop.workspace, shop.workspace.dvc_file.read_text()
    write_text(workspace.root / "house.py", "")
    shop.set("train.reward.house:score=1")
    refresh_inputs(workspace)
    retraining.record_inputs(workspace, retraining.inputs_digest(workspace))
    write_text(workspace.dvc_file, committed)
    assert not retraining.has_new_inputs(workspace)


def test_no_warm_start_from_weights_that_have_seen_a_val_photo_or_another_encoder(shop, capsys):
    workspace = shop.workspace
    fetch_start(shop.registry, 1, "same")
    assert Exposure.from_json(find_start(workspace, "same").exposure) == read_exposure(
        shop.registry, shop.registry.resolve("1")
    )
    save_items(workspace.photos_file, photos(range(2, 10), range(2)))
    fetch_start(shop.registry, 1, "leaky")
    info = workspace.encoder / manifest.ENCODER_INFO
    write_json(info, read_json(info) | {"name": "other"})
    fetch_start(shop.registry, 1, "other")
    assert (find_start(workspace, "leaky"), find_start(workspace, "other")) == (None, None)
    said = capsys.readouterr().err
    assert "2 photos that are now in val" in said
    assert "another encoder" in said


def test_no_version_is_crowned_unjudged_once_the_champions_alias_is_taken_away(shop):
    shop.client.delete_registered_model_alias(shop.registry.name, CHAMPION)
    shop.train()
    assert gate.run_gate(shop.workspace)
    assert [(it.aliases, it.verdict) for it in shop.registry.versions()] == [
        ([], None),
        (["challenger"], "not-comparable"),
    ]


def test_a_lasting_failure_is_told_once_until_a_run_succeeds(shop):
    told = [retraining.is_new_failure(shop.workspace, message) for message in "aabb"]
    retraining.finish(shop.workspace)
    assert [*told, retraining.is_new_failure(shop.workspace, "b")] == [True, False, True, False, True]
