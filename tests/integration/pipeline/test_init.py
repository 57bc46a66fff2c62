"""`paracap init`, and what guards every stage."""

import json
import subprocess

import pytest
from ruamel.yaml import YAML

from paracap.components import run_component
from paracap.core.errors import ParacapError
from paracap.core.settings.params import edit_params
from paracap.core.settings.schema import DataSettings
from paracap.core.workspace import LOCK_HELD, Workspace
from paracap.pipeline import first_settings
from paracap.pipeline.dvc_repo import stage_order
from paracap.pipeline.scaffold import create_workspace
from paracap.pipeline.stages import STAGES, upstream


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data" / "images").mkdir(parents=True)
    (tmp_path / "data" / "images" / "a.jpg").touch()
    (tmp_path / "data" / "texts.csv").write_text("image,caption\na.jpg,A dog.\n")
    return tmp_path / "data"


def test_a_new_workspace_is_a_committed_dvc_project(tmp_path, data):
    workspace = create_workspace(tmp_path / "shop", str(data), None, None)
    assert workspace.settings().data == DataSettings(path=str(data))
    assert Workspace.find(workspace.root / ".dvc") == workspace
    order = stage_order(workspace)
    assert sorted(order) == sorted(STAGES)
    assert all(order.index(earlier) < order.index(stage) for stage in order for earlier in upstream(stage))
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=workspace.root) == b""


@pytest.mark.parametrize(("assignments", "fields"), [([], ["Title", "Größe: size"]), (["data.fields=[]"], [])])
def test_the_columns_that_describe_an_item_become_its_fields(tmp_path, data, assignments, fields):
    (data / "texts.csv").write_text("image,Title,Größe: size,price,description\na.jpg,Hat,M,9,A felt hat.\n", "utf-8")
    assert create_workspace(tmp_path / "shop", str(data), None, None, assignments).settings().data.fields == fields


def test_workspaces_never_share_a_name(tmp_path, data):
    places = {"a/shop": str(data), "b/shop": str(data), "c/shop": "demo"}
    names = [create_workspace(tmp_path / place, source, None, None).names().model for place, source in places.items()]
    assert len(set(names)) == 3
    assert [name.rpartition("-")[0] for name in names] == ["shop", "shop", "shop-demo"]


def test_photos_outside_the_data_path_are_watched_too(tmp_path, data):
    workspace = create_workspace(tmp_path / "shop", str(data / "texts.csv"), None, None)
    assert workspace.settings().data.images == str(data / "images")
    assert {"${data.path}", "${data.images}"} < set(YAML().load(workspace.dvc_file)["stages"]["split"]["deps"])


@pytest.mark.parametrize(
    ("folder", "source", "preset", "message"),
    [
        ("shop", "nowhere", None, "does not exist"),
        ("shop", "data/images", None, "No texts were found"),
        ("shop", "data", "huge", "no preset named 'huge'"),
        ("data/shop", "data", None, "inside the data"),
    ],
)
def test_a_refused_init_writes_nothing(tmp_path, data, folder, source, preset, message):
    with pytest.raises(ParacapError, match=message):
        create_workspace(tmp_path / folder, str(tmp_path / source), None, preset)
    assert not (tmp_path / folder).exists()


def test_init_takes_the_settings_that_reading_needs(tmp_path, data):
    (data / "texts.csv").write_text("Bild,Inhalt\na.jpg,Ein Hund.\n")
    with pytest.raises(ParacapError, match="'Bild', 'Inhalt'"):
        create_workspace(tmp_path / "shop", str(data), None, None)
    chosen = ["data.image_column=Bild", "data.text_column=Inhalt", "train.epochs=3"]
    settings = create_workspace(tmp_path / "shop", str(data), None, "demo", chosen).settings()
    assert settings.data == DataSettings(path=str(data), image_column="Bild", text_column="Inhalt")
    assert settings.train.epochs == 3


def test_init_refuses_data_with_none_of_its_photos(tmp_path, data):
    (data / "images" / "a.jpg").unlink()
    with pytest.raises(ParacapError, match=r"line 2: the photo a\.jpg is missing"):
        create_workspace(tmp_path / "shop", str(data), None, None)


def test_init_keeps_what_is_there(tmp_path):
    (tmp_path / ".gitignore").write_text("mine\n")
    create_workspace(tmp_path, "demo", None, None)
    assert (tmp_path / ".gitignore").read_text().startswith("mine\n/.paracap/")
    with pytest.raises(ParacapError, match="already exists"):
        create_workspace(tmp_path, "demo", None, None)


@pytest.mark.parametrize("mine", ["# Entwürfe\r\nskizzen/".encode("cp1252"), "# 写真\nskizzen/\n".encode("shift_jis")])
def test_init_adds_to_a_gitignore_in_any_encoding_that_git_reads(tmp_path, mine):
    (tmp_path / ".gitignore").write_bytes(mine)
    create_workspace(tmp_path, "demo", None, None)
    assert (tmp_path / ".gitignore").read_bytes().startswith(mine)
    paths = ["skizzen/a.png", ".paracap/lock", "mlflow.db"]
    assert subprocess.check_output(["git", "check-ignore", *paths], cwd=tmp_path, text=True).split() == paths


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (".gitignore", "skizzen/\r\n".encode("utf-16"), "git cannot read"),
        (".dvcignore", "Entwürfe/\n".encode("cp1252"), "DVC cannot read"),
        (".dvcignore/notes", b"", "not a readable file"),
        ("infra", b"notes", "not a folder"),
        ("data", b"notes", "not a folder"),
    ],
    ids=ascii,
)
def test_init_stops_before_it_writes_if_a_file_is_in_its_way(tmp_path, name, content, message):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ParacapError, match=message):
        create_workspace(tmp_path, "demo", None, None)
    assert [path.name for path in tmp_path.iterdir()] == [name.partition("/")[0]]
    assert (tmp_path / name).read_bytes() == content


@pytest.mark.parametrize("mine", ["artifacts/model/mine.pt", "reports/metrics.json", "data/demo.json"])
def test_init_refuses_a_folder_whose_files_a_run_would_replace(tmp_path, mine):
    (tmp_path / mine).parent.mkdir(parents=True)
    (tmp_path / mine).touch()
    with pytest.raises(ParacapError, match="would overwrite it"):
        create_workspace(tmp_path, "demo", None, None)


def test_init_does_not_download_over_edited_stanford_paragraphs(tmp_path, monkeypatch):
    monkeypatch.delattr("paracap.data.stanford_download.open_client")
    mine = tmp_path / "data" / "stanford" / "paragraphs_v1.json"
    mine.parent.mkdir(parents=True)
    mine.write_text("[]")
    with pytest.raises(ParacapError, match="not the published file"):
        create_workspace(tmp_path, "stanford", None, None)
    assert mine.read_text() == "[]"


def test_a_stage_fails_if_its_own_settings_change_under_it(tmp_path, monkeypatch):
    workspace = create_workspace(tmp_path, "demo", None, None)
    edits = ["decode.beam=7", "teb.size=7"]

    def edit(workspace, settings):
        workspace.params_file.write_text(edit_params(workspace.params_file, [edits.pop(0)]))

    monkeypatch.setattr("paracap.components.teb.run", edit)
    run_component(workspace, "teb")
    with pytest.raises(ParacapError, match="settings of teb changed"):
        run_component(workspace, "teb")


def test_a_second_run_is_refused(tmp_path, monkeypatch):
    workspace = Workspace(tmp_path, tmp_path)
    with workspace.lock(), monkeypatch.context() as another_process:
        another_process.delenv(LOCK_HELD)
        with pytest.raises(ParacapError, match="Another run"), workspace.lock():
            pass


def test_a_stage_fails_if_a_plugin_changes_under_it(tmp_path, monkeypatch):
    workspace = create_workspace(tmp_path, "demo", None, None, ["evaluate.metrics=['mine:metric']"])
    (tmp_path / "mine.py").touch()
    monkeypatch.setattr("paracap.components.evaluate.run", lambda *_: (tmp_path / "mine.py").write_text("# Edited."))
    with pytest.raises(ParacapError, match=r"mine\.py changed while"):
        run_component(workspace, "evaluate")


def test_a_plugin_may_write_a_log_in_its_own_package(tmp_path, monkeypatch):
    workspace = create_workspace(tmp_path, "demo", None, None, ["evaluate.metrics=['mine:metric']"])
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "__init__.py").touch()
    monkeypatch.setattr("paracap.components.evaluate.run", lambda *_: (tmp_path / "mine" / "log").touch())
    run_component(workspace, "evaluate")
    monkeypatch.setattr("paracap.components.evaluate.run", lambda *_: (tmp_path / "mine" / "__init__.py").touch())
    with pytest.raises(ParacapError, match=r"__init__\.py changed while"):
        run_component(workspace, "evaluate")


def test_the_default_is_the_vision_language_model_and_init_says_how_long_it_takes(tmp_path, data, capsys):
    settings = create_workspace(tmp_path / "shop", str(data), None, None).settings()
    assert settings.model.base_model == settings.features.encoder
    assert settings.decode.checker not in (None, settings.evaluate.checker)
    said = capsys.readouterr().err
    assert "minutes" in said
    assert "--preset quick" in said


@pytest.mark.parametrize("chosen", ["features.encoder=timm/resnet18.a1_in1k", "model.policy=updown"])
def test_another_encoder_or_policy_starts_from_the_quick_preset(tmp_path, data, chosen):
    ours = create_workspace(tmp_path / "shop", str(data), None, None, [chosen]).settings()
    quick = create_workspace(tmp_path / "quick", str(data), None, "quick", [chosen]).settings()
    assert ours.model.policy == "updown"
    assert ours.model_dump(exclude={"names"}) == quick.model_dump(exclude={"names"})


def test_a_larger_base_brings_its_own_vision_tower(tmp_path, data):
    settings = create_workspace(tmp_path / "shop", str(data), None, None, ["model.base=some/larger"]).settings()
    assert settings.model.base_model == settings.features.encoder == "some/larger"


@pytest.mark.parametrize("text", ["Ein Hund läuft über die Wiese.", "两只狗在雪地上奔跑。"])
def test_another_language_gets_no_model_that_knows_only_english(tmp_path, data, text):
    (data / "texts.csv").write_text(f"image,caption\na.jpg,{text}\n", encoding="utf-8")
    settings = create_workspace(tmp_path / "shop", str(data), None, None).settings()
    assert (settings.model.policy, settings.decode.checker, settings.evaluate.checker) == ("updown", None, None)
    assert settings.train.monitor == settings.gate.metric == "cider"


def test_the_estimate_counts_only_the_photos_at_hand_of_a_published_set(tmp_path, data, monkeypatch):
    (data / "texts.csv").unlink()
    (data / "images" / "a.jpg").rename(data / "images" / "0.jpg")
    (data / "paragraphs_v1.json").write_text(json.dumps([{"image_id": n, "paragraph": "A dog."} for n in range(9)]))
    counted = []
    monkeypatch.setattr(first_settings, "describe_run_time", lambda *given: counted.extend(given[-1]))
    create_workspace(tmp_path / "shop", str(data), None, None)
    assert [record.image for record in counted] == ["0.jpg"]
