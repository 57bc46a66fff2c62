"""Finding an encoder when Hugging Face is out of reach, or a mirror stands in for it."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from paracap.encoders.hub import SHARD_INDEX, find_commit, locate

ENCODER = "timm/resnet18.a1_in1k"


@pytest.fixture
def locate_offline():
    """In a process of its own, because the client reads its address and its cache's as it is imported."""
    script = "import sys; from paracap.encoders.hub import locate; print(locate(sys.argv[1])[0])"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        offline = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        yield lambda model=ENCODER, **variables: subprocess.run(
            [sys.executable, "-c", script, model], env=offline | variables, capture_output=True, text=True
        )


def test_an_encoder_that_was_downloaded_once_is_found(locate_offline):
    folder, _ = locate(ENCODER)
    assert locate_offline().stdout == f"{folder}\n"


def test_so_is_the_commit_that_it_is_pinned_to(locate_offline):
    folder, _ = locate(ENCODER)
    assert locate_offline(f"{ENCODER}@{find_commit(ENCODER)}").stdout == f"{folder}\n"


def test_so_is_one_that_was_downloaded_without_its_card(locate_offline, tmp_path):
    folder, commit = locate(ENCODER)
    copy = shutil.copytree(folder.parents[1], tmp_path / folder.parents[1].name) / "snapshots" / commit
    (copy / "README.md").unlink()
    assert locate_offline(HF_HUB_CACHE=str(tmp_path)).stdout == f"{copy}\n"


def test_one_that_was_not_is_named(locate_offline, tmp_path):
    said = locate_offline(HF_HUB_CACHE=str(tmp_path)).stderr
    assert f"TransientError: The encoder {ENCODER} could not be downloaded" in said


class Mirror(BaseHTTPRequestHandler):
    """It serves its server's files, and lists none."""

    def do_HEAD(self):
        name = self.path.partition("/resolve/")[2].rpartition("/")[2]
        self.content = self.server.files.get(name, "").encode()
        self.send_response(200 if self.content else 404)
        tag = hashlib.sha1(name.encode()).hexdigest()
        headers = {"X-Repo-Commit": "a" * 40, "ETag": f'"{tag}"', "Content-Length": len(self.content)}
        for header, value in headers.items():
            self.send_header(header, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.content)


SHARDS = {"a": "model-1-of-2.safetensors", "b": "model-2-of-2.safetensors"}


@pytest.mark.parametrize(
    "weights",
    [
        {"model.safetensors": "-"},
        {SHARD_INDEX: json.dumps({"weight_map": SHARDS | {"c": "pickled.bin"}})} | dict.fromkeys(SHARDS.values(), "-"),
    ],
    ids=["whole", "in shards"],
)
def test_a_mirror_that_cannot_list_a_models_files_is_asked_for_each(locate_offline, tmp_path, weights):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as mirror:
        mirror.files = {"config.json": "{}", "pickled.bin": "-", **weights}
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        done = locate_offline(HF_HUB_CACHE=str(tmp_path), HF_ENDPOINT=f"http://127.0.0.1:{mirror.server_port}")
        mirror.shutdown()
    assert done.stdout.endswith(f"{'a' * 40}\n"), done.stderr
    assert {file.name for file in Path(done.stdout.strip()).iterdir()} == {"config.json", *weights}
