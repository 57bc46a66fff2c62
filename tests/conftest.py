import json
import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("PARACAP_TEST_DATA"):
        pytest.skip("PARACAP_TEST_DATA does not name a folder of real data sets (see docs/contributing.md)")
    return Path(os.environ["PARACAP_TEST_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def no_outside_servers():
    """A developer's own MLflow or Prefect server must never receive a test's models."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "PREFECT_API_URL", "PREFECT_HOME", "DVC_ROOT"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """A local transformers folder holding a seeded two-layer ResNet, which exports in seconds."""
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("tiny-resnet")
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 24], depths=[1, 1], layer_type="basic")
    transformers.ResNetModel(config).save_pretrained(folder)
    processor = {"size": {"height": 32, "width": 32}, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder
