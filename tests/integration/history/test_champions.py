"""Which version is served: the first champion, experiments, folders named as aliases, and killed moves."""

import shutil
from functools import partial
from itertools import count

import pytest
from paracap.flows.run import run_pipeline
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.core.errors import ParacapError
from paracap.evaluation.gate import Verdict
from paracap.registry import gate, promotion
from paracap.registry.following import Reference
from paracap.registry.load import load, names_a_folder


def aliases(registry):
    return [version.aliases for version in registry.versions()]


def test_a_first_version_that_does_not_look_waits_and_a_later_one_that_does_is_the_first(shop, registry, webhook):
    sound = shop.stand_ins["evaluate"]
    shop.stand_ins["evaluate"] = partial(sound, write=lambda photo: "There is a red ball on the grass.")
    webhook.heard.clear()
    shop.run()
    run_pipeline(shop.workspace)
    (waiting,) = registry.versions()
    assert (waiting.aliases, waiting.verdict) == (["challenger"], "refused")
    assert [it["event"] for it in webhook.heard] == ["refusal"]

    said = [CliRunner().invoke(app, ["models"]).stdout]
    for ask in (load, Reference(shop.workspace.home, registry.name, "champion").resolve):
        with pytest.raises(ParacapError) as error:
            ask()
        said.append(str(error.value))
    assert all(waiting.reason in it and "paracap promote 1" in it for it in said)

    shop.stand_ins["evaluate"] = sound
    shop.run("train.seed=1")
    assert aliases(registry) == [[], ["champion"]]


def test_an_experiment_never_becomes_champion_unasked(shop, registry, monkeypatch):
    monkeypatch.setattr(gate, "_judge", lambda *given: Verdict("passed", "As given."))
    shop.experiment("decode.beam=5", "gate.promote=auto")
    run_pipeline(shop.workspace)
    assert (aliases(registry), registry.resolve("1").experiment) == ([["challenger"]], "a-try")

    shop.run("decode.beam=4")
    with shop.dvc() as repo:
        repo.experiments.remove("a-try")
    shop.experiment("decode.beam=3")
    shop.run()
    assert not gate.run_gate(shop.workspace)
    assert registry.resolve("3").verdict is None
    run_pipeline(shop.workspace)
    assert (aliases(registry), registry.resolve("3").verdict) == ([[], ["champion"], ["challenger"]], "passed")


def test_a_folder_never_takes_the_place_of_an_alias_or_a_number(shop, registry, tmp_path, monkeypatch):
    shop.run()
    registry.client.set_registered_model_alias(registry.name, "spring", "1")
    taken = ["champion", "challenger", "@champion", "2", "spring"]
    for name in [*taken, "mine"]:
        shutil.copytree(shop.workspace.bundle, name)
    for uri in ("", f"sqlite:///{shop.workspace.mlflow_database}"):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        assert [name for name in [*taken, "mine", "./champion", "2/"] if names_a_folder(name)] == [
            "mine",
            "./champion",
            "2/",
        ]

    shutil.copytree(shop.workspace.bundle, tmp_path / "champion")
    monkeypatch.chdir(tmp_path)
    assert (names_a_folder("champion"), names_a_folder("champion", registry.name)) == (True, False)


class Killed(BaseException):
    pass


def cut_off(move, registry, monkeypatch, writes):
    """Let it make that many changes to the registry. Returns whether it had more to make."""
    made = count()

    def write(real, *arguments):
        if next(made) == writes:
            raise Killed
        return real(*arguments)

    with monkeypatch.context() as patch:
        for name in dir(registry.client):
            if name.startswith(("set_", "delete_")):
                patch.setattr(registry.client, name, partial(write, getattr(registry.client, name)))
        try:
            move()
        except Killed:
            return True
    return False


def test_a_move_that_is_cut_off_anywhere_and_given_again_ends_where_it_was_going(shop, registry, monkeypatch):
    for beam in (1, 2, 3):
        shop.run(f"decode.beam={beam}")

    def promote(number):
        promotion.promote(registry, registry.resolve(str(number)), "by a test.")

    def state():
        return aliases(registry), registry.model_tag("paracap.champions")

    promote(2)
    for is_watched in (False, True):  # `paracap up` looks at the alias every two seconds.
        for writes in count():
            registry.client.set_registered_model_alias(registry.name, "challenger", "3")
            cut_off(partial(promote, 3), registry, monkeypatch, writes)
            promote(3)
            assert state() == ([[], [], ["champion"]], "1 2 3")
            if was_cut := cut_off(partial(promotion.rollback, registry), registry, monkeypatch, writes):
                if is_watched:
                    promotion.notice_champion(registry)
                assert promotion.rollback(registry).version == 2
            assert state() == ([[], ["champion"], []], "1 2")
            if not was_cut:
                break
        assert writes >= 4
    assert promotion.rollback(registry).version == 1
