"""One file of the user's gives a policy that trains, exports and serves, and the bundle needs none of it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from PIL import Image

from paracap.components import run_component
from paracap.core.errors import ParacapError
from paracap.core.settings.schema import DecodeSettings, ModelSettings
from paracap.export.bundle import export_bundle
from paracap.inference.captioner import open_encoder
from paracap.inference.inputs import Encoded
from paracap.pipeline.scaffold import create_workspace

EXAMPLE = Path(__file__).parents[2] / "examples" / "my_policy.py"
COLOURS = ("red", "blue")


def test_it_trains_exports_and_is_served_once_its_file_is_gone(tmp_path, tiny_encoder):
    (data := tmp_path / "data").mkdir()
    rows = ["image,caption,split"]
    for number, split in enumerate(["train"] * 16 + ["val"] * 4):
        photo = Image.new("RGB", (8 + number, 8), COLOURS[number % 2])
        photo.putpixel((number % 8, number // 8), (0, 0, 0))
        photo.save(data / f"{number}.png")
        rows.append(f"{number}.png,It is {COLOURS[number % 2]}.,{split}")
    (data / "captions.csv").write_text("\n".join(rows))
    settings = [f"features.encoder={tiny_encoder}", "features.grid=2", "teb.size=4", "model.width=32"]
    settings += ["model.policy=my_policy:AttentiveGru", "train.batch_size=4", "train.learning_rate=0.01"]
    settings += ["train.max_tokens=8", "train.rl_weight=0.02", "decode.max_tokens=8", "model.dropout=0.0"]
    workspace = create_workspace(tmp_path / "shop", str(data), None, None, settings)
    own_file = Path(shutil.copy(EXAMPLE, workspace.root))
    for stage in ("split", "features", "teb", "train", "export"):
        run_component(workspace, stage)
    own_file.unlink()
    assert not any(b"GRUCell" in file.read_bytes() for file in workspace.bundle.rglob("*") if file.is_file())

    without_torch = "import sys; sys.modules['torch'] = None; from paracap.cli.app import main; main()"
    command = [sys.executable, "-c", without_torch, "serve", "--port", "0", "--model", workspace.bundle]
    with subprocess.Popen(command, cwd=workspace.root, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = ""
            while not ("Serving" in said and (port := re.search(r"127\.0\.0\.1:(\d+)", said))):
                said += (line := server.stderr.readline())
                assert line, said
            files = [("images", (data / f"{number}.png").read_bytes()) for number in (16, 17)]
            answer = httpx.post(f"http://127.0.0.1:{port[1]}/caption", files=files, trust_env=False, timeout=120)
        finally:
            server.kill()
    assert [it["paragraph"] for it in answer.json()] == ["It is red.", "It is blue."]


def test_one_that_cannot_be_exported_is_told_why(corpus, exported_encoder, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    policy = corpus.new_policy(ModelSettings(policy="my_policy:AttentiveGru", width=16))
    monkeypatch.setattr(type(policy), "pool", lambda self, regions, mask: regions[:, 0 if regions.sum() > 0 else 1])
    with pytest.raises(ParacapError, match=r"(?s)my_policy:AttentiveGru.*must not branch on a tensor's values"):
        export_bundle(
            tmp_path / "bundle",
            policy,
            open_encoder(exported_encoder),
            DecodeSettings(),
            list(map(Encoded, corpus.regions.split())),
        )
