"""After `git clone` and `dvc pull`, a clone has the original's champion, and keeps to its verdicts."""

import subprocess
from contextlib import chdir

import pytest

from paracap.core.errors import ParacapError
from paracap.core.files import read_json
from paracap.core.workspace import Workspace
from paracap.evaluation.gate import Verdict
from paracap.flows.run import run_pipeline
from paracap.inference.manifest import bundle_digest
from paracap.pipeline.dvc_repo import repository
from paracap.registry import gate, promotion
from paracap.registry.champion_file import CHAMPION_FILE
from paracap.registry.reference import Reference
from paracap.registry.training_record import read_seen
from paracap.registry.versions import ATTEMPTS_TAG, open_registry


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def push(workspace):
    with repository(workspace) as repo:
        repo.push()
    git(workspace.root, "add", "--all")
    git(workspace.root, "commit", "--message", "Share")


def dvc_pull(workspace):
    with chdir(workspace.root), repository(workspace) as repo:
        repo.pull()


def champion(workspace):
    """As `paracap caption` finds it."""
    found = Reference(workspace.home, workspace.names().model, "champion").resolve()
    assert bundle_digest(found.fetch(workspace.state)) == found.content
    return int(found.name.rpartition("/")[2]), found.content


def standing(workspace):
    with open_registry(workspace) as registry:
        return {it.version: (*it.aliases, it.verdict) for it in registry.versions()}


def summary(workspace):
    return read_json(workspace.reports / "verdict.json")["summary"]


@pytest.fixture
def verdict(monkeypatch):
    """The next comparison's. Any after it would pass, and so be promoted."""
    results = []

    def compare(registry, champion, challenger, settings):
        gate._count_attempt(registry, champion, challenger)
        return Verdict(results.pop() if results else "passed", "As given.")

    monkeypatch.setattr(gate, "_compare", compare)
    return results.append


@pytest.fixture
def clone(shop, tmp_path):
    with shop.dvc() as repo, repo.config.edit() as config:
        config["remote"]["shared"], config["core"]["remote"] = {"url": str(tmp_path / "remote")}, "shared"

    def clone():
        push(shop.workspace)
        git(tmp_path, "clone", shop.workspace.root, root := tmp_path / "clone")
        return Workspace(root, root)

    return clone


def test_a_clone_follows_a_refusal_a_promotion_in_mlflow_and_a_rollback(shop, registry, clone, command, verdict):
    original = shop.workspace
    command("promote", 3)
    verdict("refused")
    gate.run_gate(original)
    assert all(words in summary(original) for words in ("version 4", "refused", "champion is version 3"))
    dvc_pull(copy := clone())
    assert champion(copy) == champion(original) == (3, registry.resolve("3").bundle)
    with chdir(copy.root):
        run_pipeline(copy)
    assert standing(copy) == {3: ("champion", None), 4: ("challenger", "refused")}
    with open_registry(copy) as theirs:
        assert read_seen(theirs, pulled := theirs.resolve("3")) == read_seen(registry, registry.resolve("3"))
        assert theirs.tags(pulled)[ATTEMPTS_TAG] == "1"
    assert git(copy.root, "status", "--porcelain") == ""

    registry.client.set_registered_model_alias(registry.name, "champion", "4")
    command("models")
    assert read_json(original.reports / "verdict.json")["is_champion"]
    push(original)
    git(copy.root, "pull")
    with pytest.raises(ParacapError, match="dvc pull"):
        champion(copy)
    dvc_pull(copy)
    assert champion(copy) == champion(original)
    with chdir(copy.root):
        command("models")
        assert (standing(copy)[4], git(copy.root, "status", "--porcelain")) == (("champion", "refused"), "")
        command("rollback")
    push(copy)
    git(original.root, "pull", copy.root)
    dvc_pull(original)
    assert champion(original) == champion(copy) == (3, pulled.bundle)


def test_a_clone_does_not_undo_a_rollback(shop, clone, command, verdict):
    gate.run_gate(shop.workspace)
    assert champion(shop.workspace)[0] == 4
    command("rollback")
    dvc_pull(copy := clone())
    with chdir(copy.root):
        type(shop)(copy, shop.scenes).set("gate.min_photos=3")  # A reason for the gate to look again.
        run_pipeline(copy)
    assert standing(copy) == {1: ("champion", None), 4: ("passed",)}


def test_a_clone_without_the_champions_files_crowns_nothing_until_a_person_does(shop, clone, command):
    copy = clone()
    with chdir(copy.root):
        with repository(copy) as repo:
            repo.pull(["dvc.yaml"])
        run_pipeline(copy)
        assert standing(copy) == {4: ("challenger", None)}
        command("promote", 4)
    assert champion(copy)[0] == 4


def test_an_old_commit_undoes_no_promotion_whatever_the_clock_says(shop, clone, command, monkeypatch):
    push(shop.workspace)
    monkeypatch.setattr(promotion.time, "time_ns", lambda: 0)
    command("promote", 2)
    written = (shop.workspace.root / CHAMPION_FILE).read_text()
    git(shop.workspace.root, "checkout", ".")
    assert champion(shop.workspace)[0] == 2
    command("models")
    assert (shop.workspace.root / CHAMPION_FILE).read_text() == written


def test_a_shared_registry_decides_alone_and_a_clone_that_lacks_it_crowns_no_refused_version(
    shop, clone, command, verdict, tmp_path, monkeypatch
):
    root = shop.workspace.root
    (root / CHAMPION_FILE).unlink()
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{root}/mlflow.db")
        command("promote", 2)
        verdict("refused")
        gate.run_gate(shop.workspace)
        assert not (root / CHAMPION_FILE).exists()
        dvc_pull(copy := clone())
        assert champion(copy)[0] == 2
    with chdir(copy.root):
        run_pipeline(copy)
    assert standing(copy) == {4: ("challenger", "refused")}
    assert "champion is version 2" in summary(copy)
