"""The registered model, as `mlflow.pyfunc.load_model` gives it. tests/integration/servers has it served."""

import base64
import io
import json

import mlflow.pyfunc
import pandas as pd
import pytest
from mlflow.artifacts import download_artifacts
from mlflow.exceptions import MlflowException
from PIL import Image
from written_bundle import write_bundle

from paracap.core.workspace import Workspace
from paracap.inference.manifest import bundle_digest
from paracap.registry.pyfunc import save_pyfunc
from paracap.registry.versions import open_registry

RED, BLUE = "A red thing.", "A blue thing."


def png(colour):
    Image.new("RGB", (8, 8), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    bundle = write_bundle(tmp_path_factory.mktemp("bundle"), "thing", fields=["Kind"], photos=2)
    (bundle / "requirements.txt").write_text("numpy\n")
    save_pyfunc(bundle, folder := tmp_path_factory.mktemp("model"))
    return mlflow.pyfunc.load_model(folder)


def test_a_photo_is_a_path_bytes_base64_or_an_image_in_a_list_or_a_column(model, tmp_path):
    (file := tmp_path / "red.png").write_bytes(png("red"))
    photos = [str(file), png("blue"), base64.encodebytes(png("red")).decode(), Image.new("RGB", (4, 4), "blue"), file]
    expected = [RED, BLUE, RED, BLUE, RED]
    assert model.predict(photos * 8) == expected * 8
    assert [model.predict([photo]) for photo in photos] == [[it] for it in expected]
    assert model.predict(pd.DataFrame({"id": range(5), "image": photos}, index=[7] * 5)) == expected
    assert (model.predict(str(file)), model.predict(pd.DataFrame({"image": []}))) == ([RED], [])
    assert model.predict({"image": [str(file)] * 2, "Kind": ["tent", ""]}) == ["A red tent.", RED]


@pytest.mark.parametrize(("kinds", "given"), [(["", ""], []), (["42", "7"], ["42", "7"]), (["42", ""], ["42"])])
def test_a_frame_works_whatever_types_pandas_has_guessed(model, tmp_path, monkeypatch, kinds, given):
    (file := tmp_path / "red.png").write_bytes(png("red"))
    captioner, items = model.unwrap_python_model().captioner, []
    caption = captioner.caption
    monkeypatch.setattr(captioner, "caption", lambda batch, length: items.extend(batch) or caption(batch, length))
    table = "image,image_2,Kind\n" + "".join(f"{file},,{kind}\n" for kind in kinds)
    assert [type(it) for it in model.predict(pd.read_csv(io.StringIO(table)))] == [str, str]
    assert [it.fields["Kind"] for it in items if hasattr(it, "fields")] == given


def test_photos_in_a_column_of_another_name_are_refused(model):
    frame = pd.DataFrame({"path": ["red.png"], "Kind": ["tent"]})
    for given in (frame["path"], frame[["path"]], frame):
        with pytest.raises(MlflowException, match="named image"):
            model.predict(given)


def test_fields_further_photos_and_a_length_apply(model):
    rows = [{"image": png("red"), "Kind": "tent"}, {"image": png("maroon"), "image_2": png("blue")}]
    assert model.predict(pd.DataFrame(rows)) == ["A red tent.", BLUE]
    assert model.predict([png("red")], params={"length": 6}) == [f"{RED} {RED}"]
    with pytest.raises(MlflowException, match="length of 999"):
        model.predict([png("red")], params={"length": 999})


def test_a_bad_row_gets_an_error_and_costs_no_other_its_paragraph(model):
    bad = [{"image": it} for it in (b"torn", "absent.png", "AAAA", None, 5, [png("red")])]
    bad.append({"image": png("red"), "Kind": "x" * 10_001})
    first, *errors, last = model.predict(pd.DataFrame([{"image": png("red")}, *bad, {"image": png("blue")}]))
    assert (first, [list(it) for it in errors], last) == (RED, [["error"]] * len(bad), BLUE)
    assert "absent.png" in errors[1]["error"]


def test_the_input_example_is_a_plain_grey_square_that_the_model_takes(model):
    (photo,) = model.input_example["image"]
    assert Image.open(io.BytesIO(base64.b64decode(photo))).getcolors() == [(64, (128, 128, 128))]
    assert [type(it) for it in model.predict(model.input_example)] == [str]


def test_an_upgrade_stops_the_versions_of_an_earlier_release_from_reading_paths(sample, command, monkeypatch):
    assert ["MLflow runs for version 1" in command("upgrade") for _ in range(2)] == [True, False]
    with open_registry(Workspace.find()) as registry:
        uri, champion = registry.client.tracking_uri, registry.resolve("champion")
    folder = download_artifacts("models:/sample@champion", dst_path=sample / "m", tracking_uri=uri, registry_uri=uri)
    assert bundle_digest(sample / "m" / "artifacts" / "bundle") == champion.bundle
    model = mlflow.pyfunc.load_model(folder)
    (name, paragraph), *_ = json.loads((sample / "then.json").read_bytes())["captions"]["2"].items()
    photos = [str(file := sample / "photos" / name), file.read_bytes()]
    assert model.predict(photos) == [paragraph] * 2
    monkeypatch.setenv("_MLFLOW_IS_IN_SERVING_ENVIRONMENT", "true")
    by_path, by_bytes = model.predict(photos)
    assert (list(by_path), by_bytes) == (["error"], paragraph)
