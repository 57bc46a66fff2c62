"""Real bundles that cost nothing to make, and real services on loopback."""

import io
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from functools import cache

import httpx
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image
from playwright.sync_api import sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from paracap.core.files import file_digest
from paracap.core.settings.schema import DecodeSettings, ServeSettings
from paracap.inference.manifest import OnnxInfo, Preprocessing, bundle_digest, write_manifest
from paracap.registry.following import Found
from paracap.registry.local_registry import BUNDLE_IN_MODEL, BUNDLE_TAG, FORMAT_TAG, REGISTRY_FORMAT
from paracap.serving.access import Access
from paracap.serving.server import Service
from paracap.text.vocabulary import END, START, Vocabulary

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
STAY_ON_LOOPBACK = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
GRAPHS = {
    "encoder.onnx": """(float[N,3,8,8] pixels) => (float[N,2,3] vectors, float[N,2,4] boxes, bool[N,2] mask)
        <int64[2] sides = {2, 3}, int64[1] one = {1}, int64[1] two = {2},
         float zero = {0}, float[2,4] halves = {0, 0, 0.5, 1, 0.5, 0, 1, 1}> {
        colour = ReduceMean<keepdims = 0>(pixels, sides)
        region = Unsqueeze(colour, one)
        vectors = Concat<axis = 1>(region, region)
        light = ReduceMax(vectors, two)
        nothing = Mul(light, zero)
        boxes = Add(nothing, halves)
        flat = Squeeze(light, two)
        mask = Equal(flat, flat) }""",
    "start.onnx": """(float[N,2,3] vectors, float[N,2,4] boxes, bool[N,2] mask)
        => (float[N,3] "memory.c", bool[N,2] "state.s")
        <int64[1] one = {1}> {
        "memory.c" = ReduceMean<keepdims = 0>(vectors, one)
        "state.s" = Identity(mask) }""",
    "step.onnx": """(int64[N] token, int64[N] rows, float[N,3] "memory.c", bool[M,2] "state.s")
        => (float[N,V] logits, float[N,2] attention, bool[N,2] "next.state.s") {
        by_word = Gather(follows, token)
        by_photo = MatMul("memory.c", colours)
        logits = Add(by_word, by_photo)
        attention = Gather(looks, token)
        "next.state.s" = Gather("state.s", rows) }""",
    "select.onnx": """(int64[N] rows, float[M,3] "memory.c") => (float[N,3] "next.memory.c") {
        "next.memory.c" = Gather("memory.c", rows) }""",
}


def write_bundle(folder, noun):
    """It writes "A red NOUN." of a red photo, so an answer shows whose photo it is and which model wrote it.

    It looks at the left half for the colour, and at the right half for the other words.
    """
    vocabulary = Vocabulary(["a", "red", "green", "blue", noun, "."])
    a, *hues, thing, stop = range(len(vocabulary) - 6, len(vocabulary))
    follows, colours = np.zeros((len(vocabulary),) * 2, np.float32), np.zeros((3, len(vocabulary)), np.float32)
    follows[START, a] = follows[a, hues] = follows[hues, thing] = follows[thing, stop] = follows[stop, END] = 40
    follows[stop, a] = 30
    colours[range(3), hues] = 10
    looks = np.array([[1, 0] if token == a else [0, 1] for token in range(len(vocabulary))], np.float32)
    folder.mkdir(parents=True)
    for name, text in GRAPHS.items():
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> tiny {text}')
        if name == "step.onnx":
            tables = {"follows": follows, "colours": colours, "looks": looks}
            model.graph.initializer.extend(numpy_helper.from_array(table, key) for key, table in tables.items())
        onnx.save(model, folder / name)
    vocabulary.save(folder / "vocabulary.json")
    preprocessing = Preprocessing(size=8, mean=(0.0,) * 3, std=(1.0,) * 3)
    digest = file_digest(folder / "encoder.onnx")
    encoder = OnnxInfo(name="colours", revision=None, preprocessing=preprocessing, graph_digest=digest)
    write_manifest(folder, "fc", encoder, DecodeSettings(beam=1, repeat_penalty=0.0, max_tokens=30))
    return folder


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    return cache(lambda noun: write_bundle(tmp_path_factory.mktemp(noun) / "bundle", noun))


@pytest.fixture(scope="session")
def photo():
    @cache
    def encoded(colour, size=(16, 16)):
        file = io.BytesIO()
        Image.new("RGB", size, colour).save(file, "PNG")
        return file.getvalue()

    return encoded


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", *STAY_ON_LOOPBACK])


@pytest.fixture(scope="session")
def until():
    def wait(condition):
        """The limit only turns a hang into a failure."""
        for _ in range(2400):
            if found := condition():
                return found
            time.sleep(0.05)
        pytest.fail("What the test waited for never happened.")

    return wait


@pytest.fixture(scope="session")
def add_version(bundle):
    def add(client, model, noun, artifacts=None):
        """What the register stage leaves in MLflow, less the scores and the pyfunc."""
        if not (experiment := client.get_experiment_by_name(model)):
            experiment = client.get_experiment(client.create_experiment(model, artifacts))
            client.create_registered_model(model)
        run, digest = client.create_run(experiment.experiment_id).info, bundle_digest(bundle(noun))
        client.log_artifacts(run.run_id, str(bundle(noun)), f"models/{digest[:16]}/{BUNDLE_IN_MODEL}")
        tags = {FORMAT_TAG: REGISTRY_FORMAT, BUNDLE_TAG: digest}
        client.create_model_version(model, f"{run.artifact_uri}/models/{digest[:16]}", run.run_id, tags)

    return add


class Client(httpx.Client):
    def __init__(self, port, photo):
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False, verify=False)
        self.port = port
        self.photo = photo

    def caption(self, *photos, **options):
        """Each photo is a colour's name or a file's bytes."""
        contents = [self.photo(it) if isinstance(it, str) else it for it in photos]
        return self.post("/caption", files=[("images", (f"{n}.png", it)) for n, it in enumerate(contents)], **options)

    def says(self):
        return self.caption("red").raise_for_status().json()[0]["paragraph"]

    def readiness(self):
        return self.get("/ready").json()

    def metric(self, name, **labels):
        samples = [it for family in text_string_to_metric_families(self.get("/metrics").text) for it in family.samples]
        return next((it.value for it in samples if (it.name, it.labels) == (name, labels)), None)


@pytest.fixture
def start(tmp_path, bundle, photo, until):
    """A service in a thread of this process. With no `resolve`, it serves one model."""
    with ExitStack() as stack:

        def start(resolve=None, token="", challenger=None, **settings):
            fixed = Found("shop/1", "cup", lambda _: bundle("cup"))
            limits = ServeSettings(poll_seconds=0.05, **settings)
            access, downloads = Access("127.0.0.1", token), tmp_path / "downloads"
            service = Service(resolve or (lambda: fixed), downloads, access, limits, resolve_challenger=challenger)
            listener = socket.create_server(("127.0.0.1", 0))
            client = Client(listener.getsockname()[1], photo)
            client.service = service
            thread = threading.Thread(target=service.run, args=[listener])
            thread.start()
            for step in (thread.join, service.stop, client.close):
                stack.callback(step)
            if resolve is None:
                until(lambda: service.follower.captioner)
            return client

        yield start


@pytest.fixture
def launch(tmp_path, photo, until):
    """The command itself."""
    with ExitStack() as stack:

        def launch(folder, *arguments, **environment):
            log = tmp_path / "serve.log"
            command = [sys.executable, "-m", "paracap", "serve", "--port", "0", "--set", "serve.poll_seconds=0.2"]
            # `connect` leaves its own number of retries in this process's environment.
            inherited = {
                name: it for name, it in os.environ.items() if not name.startswith(("PARACAP_", "MLFLOW_HTTP"))
            }
            with log.open("w") as file:
                process = subprocess.Popen([*command, *arguments], cwd=folder, env=inherited | environment, stderr=file)
            stack.callback(process.wait)
            stack.callback(process.kill)
            address = re.compile(r"Listening on http://127\.0\.0\.1:(\d+)\n")
            until(lambda: address.search(log.read_text()) or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            client = stack.enter_context(Client(int(address.search(log.read_text())[1]), photo))
            client.process, client.log = process, log
            return client

        yield launch
