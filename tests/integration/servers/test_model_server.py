"""A version behind a real `mlflow models serve`."""

import base64
import io
import os
import sysconfig
from pathlib import Path

import httpx
import pandas as pd
import pytest
from colour_service import png
from tests.integration.servers.conftest import free_ports, running
from written_bundle import write_bundle

from paracap.core.processes import is_healthy
from paracap.registry.pyfunc import save_pyfunc

pytestmark = pytest.mark.external

RED, BLUE = (base64.b64encode(png(colour)).decode() for colour in ("red", "blue"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The server starts in it, beside a photo whose name is base64 too."""
    bundle = write_bundle(tmp_path_factory.mktemp("bundle"), "thing", fields=["Kind"])
    (bundle / "requirements.txt").write_text("numpy\n")
    save_pyfunc(bundle, folder := tmp_path_factory.mktemp("model"))
    (folder / "mine").write_bytes(png("red"))
    return folder


@pytest.fixture(scope="module")
def post(folder):
    (port,), scripts = free_ports(1), Path(sysconfig.get_path("scripts"))
    command = [scripts / "mlflow", "models", "serve", "-m", folder, "--env-manager=local", f"--port={port}"]
    address, path = f"http://127.0.0.1:{port}", {"PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}"}
    with running(command, folder, lambda: is_healthy(f"{address}/ping"), path):

        def post(body, kind="application/json", status=200):
            given = {"json": body} if isinstance(body, dict) else {"content": body}
            answer = httpx.post(f"{address}/invocations", headers={"Content-Type": kind}, trust_env=False, **given)
            assert answer.status_code == status, answer.text
            return answer.json().get("predictions", answer.text)

        yield post


def in_every_format(photos):
    frame = pd.DataFrame({"image": photos})
    frame.to_parquet(parquet := io.BytesIO())
    return [
        ({"inputs": photos},),
        ({"inputs": {"image": photos}},),
        ({"inputs": frame.to_dict("records")},),
        ({"instances": frame.to_dict("records")},),
        ({"dataframe_records": frame.to_dict("records")},),
        ({"dataframe_split": frame.to_dict("split")},),
        (parquet.getvalue(), "application/vnd.apache.parquet"),
    ]


def test_every_format_takes_base64_and_none_reads_a_path(post, folder):
    for request in in_every_format([RED, str(folder / "mine"), "mine", "none", "not a photo!", BLUE]):
        first, absolute, present, absent, torn, last = post(*request)
        assert (first, last) == ("A red thing.", "A blue thing.")
        assert [list(it) for it in (absolute, present, torn)] == [["error"]] * 3
        assert present == absent


def test_it_takes_bytes_fields_a_length_and_its_own_example(post, folder):
    assert post(*in_every_format([png("blue")])[-1]) == ["A blue thing."]
    rows = [{"image": RED, "Kind": "tent"}, {"image": BLUE}, {"image": RED, "Kind": None}]
    for key in ("inputs", "dataframe_records"):
        assert post({key: rows}) == ["A red tent.", "A blue thing.", "A red thing."]
    assert post({"inputs": [RED], "params": {"length": 6}}) == ["A red thing. A red thing."]
    assert [type(it) for it in post((folder / "serving_input_example.json").read_bytes())] == [str]


def test_a_mistake_in_the_whole_request_is_refused_with_its_fix(post):
    assert "from 1 to 30" in post({"inputs": [RED], "params": {"length": 999}}, status=400)
    assert "column named image" in post({"dataframe_records": [{"photo": RED}]}, status=400)
