import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import count

import pytest
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.data.reviews import Decision, ReviewLog
from paracap.registry import webhook
from paracap.registry.artifacts import MODELS
from paracap.registry.reviews import record_reviews
from paracap.registry.versions import Registry

DRAFT = "A red cotton shirt."
TEXTS = {"a": ("approve", DRAFT), "e": ("edit", "A blue cotton shirt."), "r": ("reject", "")}
GOOD, BAD = "aaaae" * 10, "arrer" * 6


class Team:
    def __init__(self, shop):
        self.shop, self.log, self.numbers = shop, ReviewLog(shop.workspace), count()
        self.told, self.is_webhook_up = [], True

    def decide(self, letters, **fields):
        fields = {"reviewer": "first reviewer", "photos": ("a.png",), "model": "shop/1", "sampled": True} | fields
        entries = [
            Decision(item=str(next(self.numbers)), action=action, draft=DRAFT, text=text, **fields)
            for action, text in map(TEXTS.get, letters)
        ]
        self.log.append(*entries)
        return entries

    def undo(self, entries):
        self.log.append(
            *(it.model_copy(update={"id": f"u{it.id}", "action": "undo", "follows": it.id}) for it in entries)
        )

    def record(self, version=1):
        """With a log of its own, as after a restart."""
        record_reviews(self.shop.workspace, ReviewLog(self.shop.workspace))
        return self.shop.registry.resolve(str(version))

    def notify(self, event, model, message, **details):
        if event == "acceptance" and self.is_webhook_up:
            self.told.append(json.loads(json.dumps(details)))
        return self.is_webhook_up


@pytest.fixture
def team(shop, monkeypatch):
    monkeypatch.setenv(webhook.ADDRESS, "unused")
    monkeypatch.setattr(webhook, "notify", (team := Team(shop)).notify)
    return team


def models(*options):
    return CliRunner().invoke(app, ["models", *options], catch_exceptions=False).stdout


def test_models_shows_the_figures_once_there_are_any_even_without_the_log(team, shop):
    second = shop.train()
    assert "Edit distance" not in models()
    team.decide("aaaaaaaaee")
    team.decide("rr", sampled=False)
    team.decide("ar", sampled=False, model=f"bundle/{second.bundle[:12]}")
    team.decide("r", model="another/1")
    table = models()
    rows = [" ".join(line.split()) for line in table.splitlines()]
    assert " 12 80% (49% to 94%) 0.05 " in rows[2]
    assert " 2 50%* 0.50* " in rows[3]
    assert shop.client.get_model_version("shop", "1").tags["reviews.acceptance"] == "0.8"
    team.log.file.unlink()
    assert models() == table
    assert [it["reviews"].get("acceptance") for it in json.loads(models("--json"))] == [0.8, None]


def test_undone_and_erased_decisions_leave_the_figures(team):
    approved, rejected = team.decide("ar")
    assert team.record().reviews["acceptance"] == 0.5
    team.undo([rejected])
    assert team.record().reviews["acceptance"] == 1
    team.log.erase(approved.key)
    assert team.record().reviews == {}


def test_a_copy_with_fewer_decisions_leaves_the_figures_alone(team, monkeypatch):
    first = team.decide("aar")
    team.record()
    monkeypatch.setattr("socket.gethostname", lambda: "another machine")
    team.undo(first[1:])
    assert team.record().reviews["decisions"] == 3
    team.decide("aaa")
    assert team.record().reviews["decisions"] == 4


def test_older_reviews_count_only_for_a_version_that_brought_its_number(team, shop):
    first = shop.registry.resolve("1")
    shop.registry.create_version(shop.registry.files(first, MODELS), first.run_id, {}, number=3)
    for model in ("shop/1", "shop/3"):
        team.decide("a", model=model, time=datetime(2020, 1, 1, tzinfo=UTC))
    assert (team.record(1).reviews, team.record(3).reviews["decisions"]) == ({}, 1)


def test_a_fall_is_told_once_and_again_after_a_recovery(team):
    team.decide(GOOD)
    team.decide(BAD, sampled=False)
    assert (team.record().acceptance_fall, team.told) == (None, [])
    bad = team.decide(BAD)
    with ThreadPoolExecutor() as threads:
        falls = {it.acceptance_fall for it in threads.map(team.record, [1] * 3)}
    assert falls.pop() in models()
    assert team.told == [{"version": 1, "rate": 0.2, "earlier_rate": 0.8, "against": 1}]

    team.undo(bad[5:])
    assert team.record().acceptance_fall is None
    team.decide(BAD * 2)
    assert (bool(team.record().acceptance_fall), len(team.told)) == (True, 1)

    team.decide(GOOD * 2)
    assert (team.record().acceptance_fall, len(team.told)) == (None, 1)
    team.decide(BAD * 2)
    team.record()
    assert len(team.told) == 2


def test_a_new_champion_is_compared_with_the_last_that_was_reviewed(team, shop):
    team.decide(GOOD)
    shop.promote(shop.train().version)
    shop.train()
    team.decide(BAD, model="shop/3")
    assert team.record(3).acceptance_fall is None
    shop.move_in_mlflow(3)
    team.record()
    assert team.told == [{"version": 3, "rate": 0.2, "earlier_rate": 0.8, "against": 1}]


def test_decisions_of_one_instant_keep_their_order(team):
    team.decide(GOOD + BAD, time=datetime.now(UTC))
    assert team.record().acceptance_fall


def test_a_former_champions_fall_is_recorded_and_not_told(team, shop):
    shop.promote(shop.train().version)
    team.decide(GOOD + BAD)
    assert (bool(team.record().acceptance_fall), team.told) == (True, [])


@pytest.mark.parametrize("address", ["unused", ""])
def test_an_undelivered_message_is_tried_again(team, monkeypatch, address):
    team.decide(GOOD + BAD)
    with monkeypatch.context() as down:
        down.setenv(webhook.ADDRESS, address)
        down.setattr(team, "is_webhook_up", False)
        team.record()
    for _ in range(2):
        team.record()
    assert len(team.told) == 1


def test_a_failing_mlflow_is_only_noted_and_catches_up_later(team, monkeypatch, capsys):
    def fail(*_):
        raise sqlite3.OperationalError("database is locked")

    team.decide("a")
    with monkeypatch.context() as broken:
        broken.setattr(Registry, "set_tags", fail)
        assert team.record().reviews == {}
    assert "database is locked" in capsys.readouterr().err
    assert team.record().reviews["decisions"] == 1


def test_an_unchanged_log_is_not_read_again(team, monkeypatch):
    team.decide("a")
    team.record()
    monkeypatch.delattr(ReviewLog, "histories")
    assert team.record().reviews["decisions"] == 1
