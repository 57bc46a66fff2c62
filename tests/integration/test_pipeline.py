"""The real flow, DVC, MLflow and ONNX Runtime together, on a small CSV data set and a pretrained encoder.

The tests share one workspace and run in order, as one user's day would.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from mlflow import MlflowClient

from paracap.core.files import read_json, read_json_lines
from paracap.core.settings.params import FIELDS
from paracap.data.demo.recipe import generate
from paracap.registry.first_champion import objection

SCRIPTS = Path(sysconfig.get_path("scripts"))
SMALL = [
    "features.size=64",
    "model.width=32",
    "train.epochs=2",
    "train.max_tokens=50",
    "decode.max_tokens=50",
    "decode.min_tokens=null",
]
SCORES = {"bleu_1", "bleu_2", "bleu_3", "bleu_4", "meteor", "rouge_l", "cider"}


class Shell:
    def __init__(self, root, data):
        self.root = root
        self.data = data

    def paracap(self, *arguments, status=0):
        """From an environment that is not activated."""
        path = [entry for entry in os.environ["PATH"].split(os.pathsep) if Path(entry) != SCRIPTS]
        return self.call([SCRIPTS / "paracap", *arguments], status, PATH=os.pathsep.join(path))

    def dvc(self, *arguments, status=0):
        return self.call([SCRIPTS / "dvc", *arguments], status, PATH=f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}")

    def call(self, command, status=0, **variables):
        done = subprocess.run(command, cwd=self.root, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def aliases(self):
        return {row["version"]: row["aliases"] for row in json.loads(self.paracap("models", "--json").stdout)}

    @property
    def mlflow(self):
        return MlflowClient(f"sqlite:///{self.root / 'mlflow.db'}")

    def runs(self):
        """Newest first."""
        return self.mlflow.search_runs([experiment.experiment_id for experiment in self.mlflow.search_experiments()])


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    (folder / "demo.json").write_text('{"scenes": 150}')
    generate(folder / "demo.json", folder / "our photos")
    (folder / "our photos" / "images" / "scene-0007.png").write_text("not a photo")
    shell = Shell(folder, folder / "our photos")
    shell.paracap("init", "my café", "--data", "our photos", "--preset", "demo")
    shell.root = folder / "my café"
    shell.first_run = shell.paracap("run", *(part for setting in SMALL for part in ("--set", setting)))
    shell.first_aliases = shell.aliases()
    shell.paracap("promote", "1")
    return shell


def test_the_first_run_says_whether_its_model_earned_the_champions_place(shell):
    reason = objection(shell.root / "reports")  # Two epochs seldom do. test_up.py has a model that does.
    assert shell.first_aliases == {1: ["challenger" if reason else "champion"]}
    said = " ".join(shell.first_run.stdout.split())
    for part in (*([reason, "paracap promote 1"] if reason else ["is the champion"]), "CIDEr", "Reference:", "Next:"):
        assert part in said
    assert shell.first_run.stderr.count("captions.csv, line 9: the photo scene-0007.png cannot be read") == 1
    metrics = read_json(shell.root / "reports" / "metrics.json")
    for split in ("val", "test"):
        assert set(metrics[split]) == SCORES | {"wrong_image"}
        assert set(metrics[split]["wrong_image"]) == SCORES
        assert metrics[split]["bleu_1"] > 20
        assert (metrics[split]["meteor"] is None) == (shutil.which("java") is None)
    assert set(read_json(shell.root / "reports" / "details.json")["val"]["searches"]) == {"greedy", "beam_2"}


def test_the_shortest_length_is_the_better_of_two_on_val_and_is_what_ships(shell):
    tried = {int(tokens): cider for cider, tokens in re.findall(r"([\d.]+) at (\d+)", shell.first_run.stderr)}
    shipped = read_json(shell.root / "artifacts" / "bundle" / "manifest.json")["decode"]["min_tokens"]
    assert len(tried) == 2
    assert tried[shipped] == max(tried.values(), key=float)
    assert tried[shipped] == f"{read_json(shell.root / 'reports' / 'metrics.json')['val']['cider']:.1f}"


def test_one_mlflow_run_holds_settings_curves_scores_and_lineage(shell):
    (run,) = shell.runs()
    assert run.info.status == "FINISHED"
    assert set(FIELDS) - {"train.reward"} <= set(run.data.params) | set(run.data.tags)
    assert [point.step for point in shell.mlflow.get_metric_history(run.info.run_id, "loss_rl")] == [1, 2]
    assert run.data.metrics["test.cider"] == read_json(shell.root / "reports" / "metrics.json")["test"]["cider"]
    assert {"mlflow.source.git.commit", "paracap.data", "paracap.prefect_run"} <= set(run.data.tags)
    assert run.data.tags["paracap.encoder"].startswith("timm/resnet18.a1_in1k@")


def test_the_run_leaves_a_report_and_the_bundle_a_card_with_the_encoders_licence(shell):
    assert "data-weights=" in (shell.root / "reports" / "report.html").read_text(encoding="utf-8")
    logged = shell.mlflow.list_artifacts(shell.runs()[0].info.run_id, "reports/version-1")
    assert "reports/version-1/report.html" in [file.path for file in logged]
    assert "licence:** apache-2.0" in (shell.root / "artifacts" / "bundle" / "MODEL_CARD.md").read_text()
    (registered,) = shell.root.glob("mlartifacts/**/bundle/MODEL_CARD.md")
    assert f"{read_json(shell.root / 'reports' / 'metrics.json')['val']['cider']:.1f}" in registered.read_text()


def test_every_way_to_caption_gives_the_paragraphs_that_were_scored(shell):
    scored = read_json_lines(shell.root / "reports" / "predictions" / "test.jsonl")
    photos, expected = (
        [str(shell.data / "images" / row["image"]) for row in scored],
        [row["paragraph"] for row in scored],
    )
    done = shell.call([sys.executable, "-X", "importtime", "-m", "paracap", "caption", "--json", *photos])
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [row["paragraph"] for row in rows] == expected
    assert {"torch", "mlflow"}.isdisjoint(line.rpartition("|")[2].strip() for line in done.stderr.splitlines())
    assert len(re.findall(r"^Captioning on (?:CPU|CUDA)ExecutionProvider\.$", done.stderr, re.MULTILINE)) == 1

    script = """
import json, sys, mlflow, pandas, paracap
name, *photos = sys.argv[1:]
model = mlflow.pyfunc.load_model(f"models:/{name}@champion")
table = pandas.DataFrame({"image": photos})
print(json.dumps([model.predict(photos), model.predict(table), paracap.load(1).caption(photos)]))
"""
    name = rows[0]["model"].removesuffix("/1")
    assert json.loads(shell.call([sys.executable, "-c", script, name, *photos]).stdout) == [expected] * 3


def test_caption_reports_an_unreadable_photo_and_carries_on(shell):
    photos = [shell.data / "images" / f"scene-000{n}.png" for n in (7, 8)]
    printed = shell.paracap("caption", "--json", "--model", "artifacts/bundle", *photos, status=2).stdout
    bad, good = map(json.loads, printed.splitlines())
    assert (set(bad), set(good)) == ({"image", "error"}, {"image", "paragraph", "model"})
    assert "Choose one of: champion, 1" in shell.paracap("caption", "--model", "7", photos[1], status=2).stderr


def test_a_finished_workspace_has_nothing_to_do(shell):
    assert "Running stage" not in shell.dvc("repro").stdout
    assert shell.paracap("run").stderr == "Every stage is up to date.\n"
    assert (shell.aliases(), len(shell.runs())) == ({1: ["champion"]}, 1)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("data.path=/no/such/folder", "does not exist"), ("decode.beem=3", "Did you mean"), ("decode.beam=x", "integer")],
)
def test_a_mistake_is_one_message_and_changes_nothing(shell, setting, message):
    before = (shell.root / "params.yaml").read_text()
    cause, _mend = shell.paracap("run", "--set", setting, status=2).stderr.splitlines()
    assert message in cause
    assert (shell.root / "params.yaml").read_text() == before


def test_a_dvc_experiment_on_the_beam_retrains_nothing_and_makes_a_challenger(shell):
    shell.call(["git", "add", "--all"])
    shell.call(["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "--message", "Run"])
    shell.call(["git", "config", "user.name", "test"])
    shell.call(["git", "config", "user.email", "test@localhost"])
    printed = shell.dvc("exp", "run", "-S", "decode.beam=1").stdout
    ran = [line.split("'")[1] for line in printed.splitlines() if line.startswith("Running stage")]
    assert ran == ["export", "evaluate", "register"]
    assert shell.aliases() == {1: ["champion"], 2: ["challenger"]}
    assert sum(run.info.status == "FINISHED" for run in shell.runs()) == 1

    compared = json.loads(shell.dvc("metrics", "diff", "--json", "--all").stdout)["reports/metrics.json"]["val.cider"]
    searches = read_json(shell.root / "reports" / "details.json")["val"]["searches"]
    assert (compared["old"], compared["new"]) == (searches["beam_2"]["cider"], searches["greedy"]["cider"])
    plots = json.loads(shell.dvc("plots", "show", "--json").stdout)
    assert "errors" not in plots
    assert set(plots["data"]) == {"Validation scores", "Losses", "Wrong-image control"}


@pytest.mark.slow
def test_the_same_seed_gives_the_same_model_and_no_new_version(shell):
    lock = (shell.root / "dvc.lock").read_text()
    shell.dvc("repro", "--force", "--single-item", "features", "teb", "train", "export", "register")
    assert (shell.root / "dvc.lock").read_text() == lock
    assert shell.aliases() == {1: ["champion"], 2: ["challenger"]}


def test_a_moved_workspace_keeps_its_versions_and_their_scores_follow_the_reports(shell):
    old, shell.root = shell.root, shell.root.rename(shell.root.with_name("moved"))
    assert shell.paracap("caption", shell.data / "images" / "scene-0001.png").stdout.strip()
    model = shell.mlflow.search_registered_models()[0].name
    shell.mlflow.set_model_version_tag(model, "2", "val.cider", "-1")
    shell.paracap("run")
    cider = read_json(shell.root / "reports" / "metrics.json")["val"]["cider"]
    assert shell.mlflow.get_model_version(model, "2").tags["val.cider"] == str(cider)
    assert not old.exists()


def test_one_variable_moves_the_model_to_a_teams_server(shell, mlflow_server, monkeypatch):
    photo = shell.data / "images" / "scene-0001.png"
    expected = shell.paracap("caption", "--model", "artifacts/bundle", photo).stdout
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server.uri)
    assert "Version 1 of" in shell.paracap("run").stdout
    assert shell.paracap("caption", "--model", "1", photo).stdout == expected


def test_a_stage_that_fails_under_the_flow_is_recorded_and_leaves_the_champion(shell):
    done = shell.paracap("run", "--set", "train.learning_rate=1e30", status=2)
    assert done.stderr.lower().count("error") == 1
    assert done.stderr.endswith("Lower train.learning_rate.\n")
    run = shell.runs()[0]
    assert (run.info.status, run.data.tags["paracap.failed_stage"]) == ("FAILED", "train")
    assert run.data.params["train.learning_rate"] == "1e+30"
    assert shell.aliases() == {1: ["champion"], 2: ["challenger"]}
    assert shell.paracap("caption", shell.data / "images" / "scene-0001.png").stdout.strip()


def test_ctrl_c_ends_the_run_cleanly_and_is_recorded(shell):
    command = [SCRIPTS / "paracap", "run", "--set", "train.learning_rate=0.001", "--set", "train.epochs=900"]
    with subprocess.Popen(
        command,
        cwd=shell.root,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A test runner started in the background ignores the signal, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        assert any(line.startswith("Epoch 1 of") for line in run.stderr)
        os.killpg(run.pid, signal.SIGINT)
        assert "Traceback" not in run.stderr.read()
    assert (run.returncode, shell.runs()[0].info.status) == (130, "KILLED")


def test_a_killed_training_run_is_closed_by_the_next_stage_and_bare_dvc_records_failures(shell):
    params = shell.root / "params.yaml"
    command = [SCRIPTS / "paracap", "stage", "train"]
    with subprocess.Popen(command, cwd=shell.root, stderr=subprocess.PIPE, text=True) as stage:
        assert stage.stderr.readline().startswith("Training updown")
        stage.send_signal(signal.SIGKILL)
    assert shell.runs()[0].info.status == "RUNNING"

    params.write_text(params.read_text().replace("min_word_count: 5", "min_word_count: 99999"))
    assert "No word occurs 99999 times" in shell.dvc("repro", status=255).stderr
    found = [(run.info.status, run.data.tags["paracap.failed_stage"]) for run in shell.runs()[:2]]
    assert found == [("FAILED", "split"), ("KILLED", "train")]
