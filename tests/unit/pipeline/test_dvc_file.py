import tarfile
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from paracap.core.errors import ParacapError
from paracap.core.files import write_text
from paracap.core.settings.params import edit_params, validate, write_params
from paracap.core.workspace import WORKSPACE_FORMAT, Workspace, stored_format
from paracap.pipeline.dvc_file import update_dvc_file


@pytest.fixture
def workspace(tmp_path):
    workspace, names = Workspace(tmp_path, tmp_path), dict.fromkeys(["model", "experiment", "deployment"], "a")
    write_params(workspace.params_file, validate({"names": names, "data": {"path": "data"}}, ""))
    update_dvc_file(workspace)
    return workspace


def update(workspace, *assignments):
    write_text(workspace.params_file, edit_params(workspace.params_file, assignments))
    return update_dvc_file(workspace)


def stages(workspace):
    return YAML(typ="safe").load(workspace.dvc_file)["stages"]


def named(workspace):
    """Each stage's dependencies, less the outputs of others."""
    made = ("artifacts/", "reports/", "${data.path}")
    deps = {
        name: {it for it in entry.get("deps", []) if not it.startswith(made)}
        for name, entry in stages(workspace).items()
    }
    return {name: paths for name, paths in deps.items() if paths}


def test_the_files_that_settings_name_come_and_go_with_them(workspace):
    as_made = workspace.dvc_file.read_text()
    for name in ("policy.py", "reward.py", "monitor.py", "metric.py", "eyes.py", "judge #${1}/config.json", "gate.py"):
        write_text(workspace.root / name, "")
    plugins = {
        "features.encoder": "eyes:a",
        "model.policy": "policy:A",
        "train.reward": "{'reward:a': 1}",
        "train.monitor": "monitor:a",
        "evaluate.metrics": "['metric:a']",
        "evaluate.judge": "judge #${1}",
        "data.images": "photos",
    }
    before = workspace.params_file.read_text()
    assert "policy.py" in update(workspace, *map("=".join, plugins.items()))
    assert named(workspace) == {
        "split": {"${data.images}"},
        "features": {"eyes.py"},
        "train": {"policy.py", "reward.py", "monitor.py"},
        "export": {"policy.py", "monitor.py"},
        "evaluate": {"metric.py", r"judge #\${1}"},
    }
    assert update(workspace) == []
    workspace.params_file.write_text(before)
    assert update(workspace) == []
    assert workspace.dvc_file.read_text() == as_made


def test_what_a_plugin_imports_from_the_workspace_is_listed(workspace):
    for name, code in {
        "house.py": "import data, json\ndef score(paragraph, references):\n    from style.rules import LIMIT\n",
        "style/rules.py": "import house, banned\nfrom . import other",
        "data/texts.csv": "",
        "banned.py": "",
        "unused.py": "",
    }.items():
        write_text(workspace.root / name, code)
    update(workspace, "train.reward.style.rules:score=0.5")
    assert named(workspace) == {"train": {"house.py", "style", "banned.py"}}
    write_params(workspace.params_file, workspace.settings())
    assert workspace.settings().train.reward == {"bleu_4": 1, "cider": 2, "style.rules:score": 0.5}


def test_a_local_base_is_listed_only_for_the_policy_that_reads_it(workspace):
    (workspace.root / "base").mkdir()
    assert update(workspace, "model.base=base") == []
    assert update(workspace, "model.policy=pretrained") == ["base"]


def test_what_the_user_added_survives(workspace):
    text = workspace.dvc_file.read_text()
    for old, new in {
        "vars:": "# Ours.\nvars:\n  - ours.yaml",
        "stages:": "stages:\n  fetch: {cmd: ./fetch.sh, outs: [data]}",
        "cmd: paracap stage train\n    deps:\n": "cmd: nice paracap stage train\n    deps:\n      - mine.py # Ours.\n",
        "      - evaluate\n": "      - evaluate\n      - ours.yaml: [limit]\n",
        "      - artifacts/features\n\n": "      - artifacts/features:\n          push: false\n\n",
    }.items():
        assert old in text
        text = text.replace(old, new)
    workspace.dvc_file.write_text(text)
    before = workspace.params_file.read_text()
    for name in ("mine.py", "other.py"):
        write_text(workspace.root / name, "")
    assert update(workspace, "train.reward={'mine:a': 1, 'other:a': 1}") == ["other.py"]
    workspace.params_file.write_text(before)
    update(workspace)
    assert workspace.dvc_file.read_text() == text


def test_a_section_is_watched_exactly_while_params_yaml_has_it(workspace):
    workspace.params_file.write_text(workspace.params_file.read_text().partition("\nevaluate:")[0])
    update(workspace)
    assert not stages(workspace)["evaluate"].get("params")
    update(workspace, "evaluate.judge=mine")
    assert stages(workspace)["evaluate"]["params"] == ["evaluate"]


def test_a_file_that_is_missing_here_stays_listed_and_stops_no_other_stage(workspace):
    (workspace.root / "regions.tsv").touch()
    update(workspace, "features.encoder=regions.tsv")
    (workspace.root / "regions.tsv").unlink()
    update(workspace)
    assert named(workspace) == {"features": {"regions.tsv"}}


def test_the_file_of_0_1_0_is_upgraded_to_the_same_stages(workspace):
    expected = stages(workspace)
    with tarfile.open(Path(__file__).parents[2] / "samples" / "0.1.0.tar.xz") as archive:
        workspace.dvc_file.write_bytes(archive.extractfile("workspace/dvc.yaml").read())
    assert named(workspace) == {"features": {"encoder"}}
    assert update(workspace) == []
    assert stored_format(workspace.dvc_file) == WORKSPACE_FORMAT
    for entry in (*expected.values(), *(upgraded := stages(workspace)).values()):
        del entry["desc"]
    assert upgraded == expected


def test_a_damaged_or_newer_file_is_refused(workspace):
    workspace.dvc_file.write_text("vars:\n  - paracap_workspace: 1\nstages: [")
    with pytest.raises(ParacapError, match=r"dvc\.yaml is not valid YAML"):
        update(workspace)
    workspace.dvc_file.write_text("vars:\n  - paracap_workspace: 1\nstages:\n  split:\n    deps:")
    with pytest.raises(ParacapError, match="dvc status"):
        update(workspace)
    workspace.dvc_file.write_text(f"vars:\n  - paracap_workspace: {WORKSPACE_FORMAT + 1}\n")
    with pytest.raises(ParacapError, match="Upgrade paracap"):
        Workspace.find(workspace.root)
