"""Whatever the split stage reads is watched."""

import shutil

from paracap.core.files import write_text
from paracap.core.items import in_split
from paracap.core.settings.params import edit_params
from paracap.data.dataset import load_items
from paracap.pipeline import dvc_repo
from paracap.pipeline.lock_file import inputs, read_stages
from paracap.pipeline.retraining import inputs_digest
from paracap.pipeline.runner import preflight, watch_inputs
from paracap.pipeline.settle import outside_inputs, snapshot


def fill(shop, folder, numbers):
    """Another drop of scenes, with its own table."""
    header, *rows = (shop.scenes / "captions.csv").read_text().splitlines(keepends=True)
    folder.mkdir(exist_ok=True)
    (folder / "captions.csv").write_text("".join([header, *(rows[number] for number in numbers)]))
    for number in numbers:
        shutil.copy(shop.scenes / "images" / rows[number].partition(",")[0], folder)


def split(workspace):
    """`dvc repro split`."""
    dvc_repo.reproduce(workspace, "split")
    return load_items(workspace.photos_file)


def test_linked_folders_are_watched_as_they_come_change_and_go(shop, tmp_path):
    workspace, link = shop.workspace, shop.data / "more ${here} #1"
    fill(shop, tmp_path / "nas", range(40, 42))
    link.symlink_to(tmp_path / "nas")
    assert len(split(workspace)) == 42
    assert str(link / "captions.csv") in snapshot(outside_inputs(workspace, workspace.settings())["split"])
    before = inputs_digest(workspace)
    fill(shop, tmp_path / "nas", range(40, 45))
    assert inputs_digest(workspace) != before
    assert len(split(workspace)) == 45
    assert not dvc_repo.reproduce(workspace, "split")
    assert all(it.is_data for it in inputs(read_stages(workspace.root / "dvc.lock")))

    fill(shop, tmp_path / "deeper", range(45, 47))
    (tmp_path / "nas" / "deeper").symlink_to(tmp_path / "deeper")
    (tmp_path / "deeper" / "back").symlink_to(shop.data)
    preflight(workspace)
    assert dvc_repo.has_new_data(workspace)
    assert len(split(workspace)) == 47

    link.unlink()
    preflight(workspace)
    assert dvc_repo.has_new_data(workspace)
    assert len(split(workspace)) == 40


def test_a_linked_file_is_watched(shop, tmp_path):
    (photo,) = shop.data.glob("scene-0001.png")
    photo.symlink_to(photo.rename(tmp_path / "elsewhere.png"))
    workspace = shop.workspace
    dvc_repo.reproduce(workspace, "split")
    shutil.copy(shop.scenes / "images" / "scene-0045.png", tmp_path / "elsewhere.png")
    assert dvc_repo.has_new_data(workspace)


def test_split_lists_beside_a_table_are_watched_as_they_come_change_and_go(shop):
    workspace, names = shop.workspace, sorted(file.name for file in shop.data.glob("*.png"))
    (workspace.root / "texts").mkdir()
    (shop.data / "captions.csv").rename(workspace.root / "texts" / "captions.csv")
    preflight(workspace, ["data.path=texts/captions.csv", "data.images=data"])
    unlisted = split(workspace)

    for name, part in (("train.txt", names[:20]), ("test.txt", names[20:25]), ("val.txt", names[25:])):
        (workspace.root / "texts" / name).write_text("\n".join(part))
    watch_inputs(workspace, workspace.settings())
    assert len(in_split(split(workspace), "val")) == 15
    (workspace.root / "texts" / "train.txt").write_text("\n".join(names[:20] + names[35:]))
    (workspace.root / "texts" / "val.txt").write_text("\n".join(names[25:35]))
    assert len(in_split(split(workspace), "val")) == 10

    for file in workspace.root.glob("texts/*.txt"):
        file.unlink()
    watch_inputs(workspace, workspace.settings())
    assert split(workspace) == unlisted


def test_photos_outside_the_data_are_watched(shop, tmp_path):
    workspace, table = shop.workspace, shop.data / "captions.csv"
    outside = (shop.data / "scene-0001.png").rename(tmp_path / "outside.png")
    table.write_text(table.read_text().replace("scene-0001.png", str(outside)))
    preflight(workspace, ["data.allow_outside=true"])
    before = split(workspace)
    shutil.copy(shop.scenes / "images" / "scene-0045.png", outside)
    assert split(workspace) != before
    watch_inputs(workspace, workspace.settings())
    assert not dvc_repo.has_new_data(workspace)
    shutil.copy(shop.scenes / "images" / "scene-0046.png", outside)
    assert dvc_repo.has_new_data(workspace)


def test_what_a_reward_imports_from_the_workspace_is_watched(shop):
    workspace = shop.workspace
    for name, code in {
        "house.py": "import data, json\ndef score(paragraph, references):\n    from style.rules import LIMIT\n",
        "style/rules.py": "import house, banned\nfrom . import other",
        "banned.py": "",
        "unused.py": "",
    }.items():
        write_text(workspace.root / name, code)
    write_text(workspace.params_file, edit_params(workspace.params_file, ["train.reward.house:score=1"]))
    watch_inputs(workspace, workspace.settings())
    assert set(dvc_repo.input_hashes(workspace)) == {"data", "house.py", "style", "banned.py"}
    assert '"data"' not in workspace.dvc_file.read_text()
