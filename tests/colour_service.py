"""For the service's tests: a service of hand-written bundles, and a client for it."""

import io
import threading
import time
from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from written_bundle import write_bundle

from paracap.core.errors import ParacapError
from paracap.core.images import read_pixels
from paracap.core.settings.schema import ServeSettings
from paracap.inference import captioner
from paracap.inference.manifest import bundle_digest
from paracap.registry.artifacts import BUNDLE_IN_MODEL, BUNDLE_TAG, FORMAT_TAG, REGISTRY_FORMAT
from paracap.registry.reference import Found
from paracap.serving.access import Access
from paracap.serving.app import create_app
from paracap.serving.service import Service

FORM = {"Content-Type": "multipart/form-data; boundary=edge"}
PART = b'--edge\r\nContent-Disposition: form-data; name="images"; filename="a.png"\r\n\r\n'
LAST = b"\r\n--edge--\r\n"
CATALOGUE = {"fields": ("Brand", "Product Type"), "photos": 2}  # For `colour_bundle`, a model of items.


@pytest.fixture(scope="session")
def colour_bundle(tmp_path_factory):
    return cache(lambda noun, **options: write_bundle(tmp_path_factory.mktemp(noun) / "bundle", noun, **options))


class ColourChecker:
    """A sentence has as much support as the photo has of the colour that it names."""

    def __init__(self, folder, device):
        pass

    def open(self):
        return self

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
    """Starts a service in this process, and returns its client. With no `resolve`, it serves one model.

    The served one is the champion, unless `champion` resolves to another.
    """
    with ExitStack() as stack:

        def start(resolve=None, token="", challenger=None, champion=None, **settings):
            fixed = Found("shop/1", "cup", lambda _: colour_bundle("cup"))
            limits = ServeSettings(poll_seconds=0.02, **settings)
            service = Service(resolve or (lambda: fixed), challenger, tmp_path / "downloads", limits)
            stack.enter_context(service)
            app = create_app(service, Access("127.0.0.1", token), champion or resolve or (lambda: fixed))
            client = stack.enter_context(connect_to(app, limits))
            client.service = service
            if resolve is None:
                service.watcher.first_poll.result(120)
            return client

        yield start
