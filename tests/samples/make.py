"""Make the stored sample of the installed release: `python make.py FOLDER ARCHIVE`. See README.md."""

import csv
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import torch
import transformers

from paracap.data.demo.drawing import draw_scene
from paracap.data.demo.scenes import Scene, describe_scene

SETTINGS = """
names.model=sample names.experiment=sample names.deployment=sample
data.val_share=0.2 data.min_word_count=1 features.encoder=encoder features.size=32 features.grid=2
teb.size=8 teb.epochs=5 model.width=24 train.epochs=12 train.batch_size=8 train.learning_rate=0.02
compute.precision=fp32 gate.min_photos=10 schedule.settle_seconds=0
"""
GRID = """\
format: 1
preset: demo
split: val
seeds: [0, 1]
settings:
  train: {objective: xe, epochs: 2}
  decode: {beam: 1, consensus: 0.0}
variants:
  updown: {model.policy: updown}
  fc: {model.policy: fc, decode.consensus: 1.0}
"""


def make_encoder(folder):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 24], depths=[1, 1], layer_type="basic")
    transformers.ResNetModel(config).save_pretrained(folder)
    processor = {"size": {"height": 32, "width": 32}, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))


def draw(folder, numbers):
    """Returns a row of name and text for each photo."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for number in numbers:
        rng, name = random.Random(number), f"scene-{number:03}.jpg"
        scene = Scene.random(rng)
        draw_scene(scene, rng).resize((64, 64)).save(folder / name, quality=80)
        rows.append([name, describe_scene(scene, rng)])
    return rows


def add_data(folder, numbers):
    rows, table = draw(folder, numbers), folder / "captions.csv"
    header = [] if table.exists() else [["image", "caption"]]
    with table.open("a", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(header + rows)


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(root, archive):
    workspace = root / "workspace"
    # So that neither MLflow nor git records who made it.
    environment = os.environ | {"LOGNAME": "paracap", "GIT_CONFIG_GLOBAL": os.devnull}

    def paracap(*arguments):
        command = [sys.executable, "-m", "paracap", *arguments]
        return subprocess.run(command, cwd=workspace, env=environment, stdout=subprocess.PIPE, check=True).stdout

    make_encoder(workspace / "encoder")
    add_data(workspace / "data", range(100))
    paracap("init", ".", "--data", "data", "--preset", "demo", *(f"--set={it}" for it in SETTINGS.split()))
    (workspace / "grid.yaml").write_text(GRID)
    paracap("run")
    add_data(workspace / "data", range(100, 130))
    paracap("run", "--set=train.epochs=3", "--set=decode.consensus=2.0")
    paracap("promote", "2")
    shutil.copytree(workspace / "artifacts" / "bundle", root / "bundle")

    photos = [root / "photos" / name for name, _ in draw(root / "photos", range(900, 912))]
    then = {"models": json.loads(paracap("models", "--json")), "captions": {}}
    for version in ("1", "2"):
        rows = map(json.loads, paracap("caption", "--json", "--model", version, *photos).splitlines())
        then["captions"][version] = {Path(row["image"]).name: row["paragraph"] for row in rows}
    (root / "then.json").write_text(json.dumps(then, indent=2))
    with tarfile.open(archive, "w:xz", preset=9) as packed:
        for name in ("workspace", "bundle", "photos", "then.json"):
            packed.add(root / name, name, filter=without_owner)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
