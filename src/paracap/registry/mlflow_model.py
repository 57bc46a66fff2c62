"""The code of a registered model. MLflow keeps a copy of this file with each version, and runs it on loading."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext  # type: ignore[attr-defined]


class ParagraphModel(PythonModel):
    # No MLflow schema covers paths, bytes and images at once. Without this it warns of that on every load.
    _skip_type_hint_validation = True

    def load_context(self, context: PythonModelContext) -> None:
        bundle = Path(context.artifacts["bundle"])
        # paracap is not among this model's requirements. Where it is absent, the bundle's copy of the runtime serves.
        if importlib.util.find_spec("paracap") is None:
            sys.path.append(str(bundle / "source"))
        self.captioner = importlib.import_module("paracap").load(bundle)

    # Unannotated, because MLflow would enforce annotations as a schema.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        """Photos (paths, bytes or Pillow images), alone, in a list, or in a column named image, to paragraphs."""
        return self.captioner.caption(_photos(model_input))


def _photos(given: Any) -> Any:
    if hasattr(given, "columns"):
        given = given["image"] if "image" in given.columns else given.iloc[:, 0]
    elif isinstance(given, dict):
        given = given["image"]
    return given.ravel().tolist() if isinstance(given, np.ndarray) else given


set_model(ParagraphModel())
