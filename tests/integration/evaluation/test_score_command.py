import json
import os
import shutil
import subprocess
import sys

import pytest

import paracap

REFERENCES = {"1": "A red car is parked.", "[bold]2": "Two dogs run on grass."}
PREDICTIONS = {"1": "A red car is here.", "[bold]2": "Two dogs run."}


@pytest.fixture
def run(tmp_path):
    """Run the command on a machine with no Java, unless `path` says otherwise."""
    for name, texts in ("ours", PREDICTIONS), ("references", REFERENCES), ("half", {"1": "A car."}):
        (tmp_path / name).write_text(json.dumps(texts))

    def run(arguments, path=""):
        command = [sys.executable, "-m", "paracap", "score", *arguments.split()]
        environment = os.environ | {"PATH": path, "JAVA_HOME": ""}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)

    return run


def test_json_is_what_python_returns(run, tmp_path):
    printed = json.loads(run("ours references --json --metrics bleu_1,cider --per-image each.jsonl").stdout)
    returned = paracap.score(PREDICTIONS, REFERENCES, metrics=["bleu_1", "cider"], per_image=True)
    assert [json.loads(line) for line in (tmp_path / "each.jsonl").read_text().splitlines()] == returned.pop(
        "per_image"
    )
    assert printed == returned


def test_the_table_goes_to_stdout_and_warnings_to_stderr(run):
    result = run("references references --against ours")
    rows = {line.split()[0]: line.split()[1:] for line in result.stdout.splitlines() if line}
    assert result.returncode == 0
    assert rows["ROUGE-L"][:4] == ["100.00", "100.00", "to", "100.00"]
    assert rows["ROUGE-L"][5].startswith("+")
    assert rows["METEOR"] == ["missing"] * 3
    assert result.stderr.count("Install Java") == result.stderr.count("CIDEr means little on 2 images") == 1


def test_a_mistake_exits_2_with_a_message(run):
    result = run("half references")
    assert (result.returncode, result.stdout) == (2, "")
    assert "missing 1 image of the references ([bold]2)" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.skipif(shutil.which("java") is None, reason="Java is not installed")
def test_official_prints_the_same_scores_under_its_own_signature(run):
    printed = json.loads(run("ours references --json --official --metrics bleu_2,cider", os.environ["PATH"]).stdout)
    ours = paracap.score(PREDICTIONS, REFERENCES, metrics="bleu_2,cider")
    assert [printed["bleu_2"], printed["cider"]] == pytest.approx([ours["bleu_2"], ours["cider"]])
    assert printed["signature"].startswith("pycocoevalcap:")
