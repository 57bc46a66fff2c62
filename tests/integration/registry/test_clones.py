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
from paracap.pipeline import remote
from paracap.pipeline.dvc_repo import repository
from paracap.registry import clones, gate, promotion, report, webhook
from paracap.registry.champion_file import CHAMPION_FILE, CHAMPION_FOLDER, read_champion
from paracap.registry.reference import Reference
from paracap.registry.training_record import read_seen
from paracap.registry.versions import AGAINST_TAG, ATTEMPTS_TAG, open_registry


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


def champion(workspace, reference="champion"):
    """As `paracap caption` finds it."""
    found = Reference(workspace.home, workspace.names().model, reference).resolve()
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


@pytest.fixture
def events(monkeypatch):
    events = []
    monkeypatch.setattr(webhook, "notify", lambda event, *_, version, **details: events.append((event, version)))
    return events


def test_a_clone_follows_a_refusal_a_promotion_in_mlflow_and_a_rollback(
    shop, registry, clone, command, verdict, events, capsys
):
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
        assert not report._standing(theirs, pulled).is_first_champion
    assert report._standing(registry, registry.resolve("1")).is_first_champion
    assert events == [("promotion", 3), ("refusal", 4), ("promotion", 3)]
    assert git(copy.root, "status", "--porcelain") == ""

    registry.client.set_registered_model_alias(registry.name, "champion", "4")
    command("models")
    assert read_json(original.reports / "verdict.json")["is_champion"]
    push(original)
    git(copy.root, "pull")
    capsys.readouterr()
    assert (champion(copy)[0], "paracap adopt" in capsys.readouterr().err) == (3, True)
    with chdir(copy.root):
        with pytest.raises(ParacapError, match="dvc pull"), open_registry(copy) as theirs:
            clones.adopt(theirs)
        dvc_pull(copy)
        command("adopt")
        assert champion(copy) == champion(original)
        assert (standing(copy)[4], git(copy.root, "status", "--porcelain")) == (("champion", "refused"), "")
        command("rollback")
    push(copy)
    git(original.root, "pull", copy.root)
    dvc_pull(original)
    command("adopt")
    assert champion(original) == champion(copy) == (3, pulled.bundle)
    assert events[-1] == ("rollback", 3)
    assert promotion.rollback(registry).version == 1  # Not 4, which the clone has rejected.


def test_a_visit_to_a_branch_changes_neither_the_champion_nor_a_tracked_file(shop, registry, clone, command):
    ours, theirs = shop.workspace, clone()
    dvc_pull(theirs)
    with chdir(theirs.root):
        run_pipeline(theirs)
        command("promote", 4)
    push(theirs)
    git(ours.root, "fetch", theirs.root, "HEAD:colleague")

    def visit(branch):
        git(ours.root, "switch", branch)
        dvc_pull(ours)
        command("models")
        assert git(ours.root, "status", "--porcelain") == ""
        return champion(ours)[0]

    assert visit("colleague") == 1
    assert gate._compare(registry, *map(registry.resolve, "14"), None).result == "not-comparable"
    command("adopt")
    assert visit("-") == 4
    command("promote", 2)
    push(ours)
    assert visit("colleague") == 2


def test_a_folder_that_dvc_has_recorded_under_another_champion_is_put_right(shop, clone, command):
    dvc_pull(copy := clone())
    command("promote", 2)
    push(shop.workspace)
    git(copy.root, "pull")
    with chdir(copy.root):
        with repository(copy) as repo:
            repo.commit(CHAMPION_FILE, force=True)  # As `dvc exp run` does.
        with pytest.raises(ParacapError, match="with git"):
            champion(copy)
        command("models")
    assert git(copy.root, "status", "--porcelain") == ""
    dvc_pull(copy)
    assert champion(copy) == champion(shop.workspace)


def test_a_merge_conflict_in_the_file_stops_no_caption_and_a_promotion_ends_it(shop, command):
    workspace, file = shop.workspace, shop.workspace.root / CHAMPION_FILE
    file.write_text(f"<<<<<<< HEAD\n{file.read_text()}=======\n>>>>>>> theirs\n")
    command("models")
    assert (champion(workspace)[0], champion(workspace, "2")[0]) == (1, 2)
    command("promote", "champion")
    assert read_champion(workspace, workspace.names().model).version == 1


def test_a_retraining_needs_no_champions_files_on_the_remote(shop, clone, command):
    copy = clone()
    command("promote", 2)
    git(shop.workspace.root, "commit", "--all", "--message", "Promote, and push nothing")
    git(copy.root, "pull")
    with chdir(copy.root):
        for step in (remote.pull_data, remote.fetch_outputs, remote.push):
            step(copy)
        with repository(copy) as repo:
            repo.checkout(["dvc.yaml"])
    assert (copy.bundle.exists(), (copy.root / CHAMPION_FOLDER).exists()) == (True, False)


def test_the_report_says_that_a_version_had_to_beat_only_the_gates_rival(registry, monkeypatch):
    monkeypatch.setattr(report, "read_seen", lambda *_: None)
    registry.set_tags(registry.resolve("2"), {AGAINST_TAG: "1"})
    about = [report._rival(registry, registry.resolve("2"), registry.resolve(it), None, []).about for it in "13"]
    assert ["had to beat" in it for it in about] == [True, False]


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
    written = read_champion(workspace := shop.workspace, model := workspace.names().model)
    git(workspace.root, "checkout", ".")
    command("models")
    assert written.since > read_champion(workspace, model).since
    assert (champion(workspace)[0], git(workspace.root, "status", "--porcelain")) == (2, "")
    command("promote", "champion")
    assert read_champion(workspace, model).bundle == written.bundle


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
