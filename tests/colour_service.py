"""For the service's tests: bundles that are written by hand, so that each answer can be foretold."""

import io
import threading
import time
from contextlib import ExitStack
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from paracap.core.errors import ParacapError
from paracap.core.files import file_digest
from paracap.core.images import read_pixels
from paracap.core.settings.schema import DecodeSettings, ServeSettings
from paracap.inference import captioner
from paracap.inference.manifest import OnnxInfo, Preprocessing, bundle_digest, write_manifest
from paracap.registry.artifacts import BUNDLE_IN_MODEL, BUNDLE_TAG, FORMAT_TAG, REGISTRY_FORMAT
from paracap.registry.reference import Found
from paracap.serving.access import Access
from paracap.serving.app import create_app
from paracap.serving.service import Service
from paracap.text.vocabulary import END, START, Vocabulary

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
FORM = {"Content-Type": "multipart/form-data; boundary=edge"}
PART = b'--edge\r\nContent-Disposition: form-data; name="images"; filename="a.png"\r\n\r\n'
LAST = b"\r\n--edge--\r\n"


def write_bundle(folder, noun, **decode):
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
    write_manifest(folder, "fc", encoder, DecodeSettings(beam=1, repeat_penalty=0.0, max_tokens=30, **decode))
    return folder


@pytest.fixture(scope="session")
def colour_bundle(tmp_path_factory):
    return cache(lambda noun: write_bundle(tmp_path_factory.mktemp(noun) / "bundle", noun))


class ColourChecker:
    """A sentence has as much support as the photo has of the colour that it names."""

    def __init__(self, folder, device):
        pass

    def read(self, source):
        return read_pixels(source, 8, srgb=True)

    def encode(self, photos):
        return {"shares": np.stack(photos).mean(axis=(1, 2)) / 255}

    def support(self, photo, sentences):
        return photo["shares"][0, [["red", "green", "blue"].index(it.split()[1]) for it in sentences]]


@pytest.fixture
def checked_bundle(tmp_path, monkeypatch):
    monkeypatch.setattr(captioner, "Checker", ColourChecker)
    return write_bundle(tmp_path / "checked", "cup", checker="colours")


@pytest.fixture(scope="session")
def add_version(colour_bundle):
    def add(client, model, noun, artifacts=None):
        """What the register stage leaves in MLflow, less the scores and the pyfunc."""
        if not (experiment := client.get_experiment_by_name(model)):
            experiment = client.get_experiment(client.create_experiment(model, artifacts))
            client.create_registered_model(model)
        run, digest = client.create_run(experiment.experiment_id).info, bundle_digest(colour_bundle(noun))
        client.log_artifacts(run.run_id, str(colour_bundle(noun)), f"models/{digest[:16]}/{BUNDLE_IN_MODEL}")
        tags = {FORMAT_TAG: REGISTRY_FORMAT, BUNDLE_TAG: digest}
        client.create_model_version(model, f"{run.artifact_uri}/models/{digest[:16]}", run.run_id, tags)

    return add


@cache
def png(colour, size=(16, 16)):
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, "PNG")
    return file.getvalue()


def until(condition):
    """The limit only turns a hang into a failure."""
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.02)
    pytest.fail("What the test waited for never happened.")


class Calls:
    """The service's routes, for an HTTP client to inherit."""

    def caption(self, *photos, **options):
        """Each photo is a colour's name or a file's bytes."""
        contents = [png(it) if isinstance(it, str) else it for it in photos]
        return self.post("/caption", files=[("images", (f"{n}.png", it)) for n, it in enumerate(contents)], **options)

    def says(self):
        return self.caption("red").raise_for_status().json()[0]["paragraph"]

    def readiness(self):
        return self.get("/ready").json()

    def metric(self, name, **labels):
        samples = [it for family in text_string_to_metric_families(self.get("/metrics").text) for it in family.samples]
        return next((it.value for it in samples if (it.name, it.labels) == (name, labels)), None)


class HeldEncoder:
    """Holds the model's encoder shut, so that requests queue behind it. It also makes the encoder fail on white."""

    def __init__(self, client, monkeypatch):
        self.reached, self.open = threading.Event(), threading.Event()
        encoder = client.service.watcher.captioner.encoder
        encode = encoder.encode

        def held(photos):
            self.reached.set()
            assert self.open.wait(120)
            if any(pixels.min() == 255 for pixels in photos):
                raise ParacapError("White is too much.", "Send another colour.")
            return encode(photos)

        monkeypatch.setattr(encoder, "encode", held)
        self.queued = client.service.batcher._ready.qsize


@pytest.fixture
def start(tmp_path, colour_bundle, connect_to):
    """Starts a service in this process, and returns its client. With no `resolve`, it serves one model."""
    with ExitStack() as stack:

        def start(resolve=None, token="", challenger=None, **settings):
            fixed = Found("shop/1", "cup", lambda _: colour_bundle("cup"))
            limits = ServeSettings(poll_seconds=0.02, **settings)
            service = Service(resolve or (lambda: fixed), challenger, tmp_path / "downloads", limits)
            stack.enter_context(service)
            app = create_app(service, Access("127.0.0.1", token), "champion")
            client = stack.enter_context(connect_to(app, limits))
            client.service = service
            if resolve is None:
                service.watcher.first_poll.result(120)
            return client

        yield start
