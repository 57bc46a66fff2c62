"""The code of a registered model. MLflow keeps a copy of this file with each version, and runs it on loading.

The copy meets later releases of paracap, and the older one in a bundle, so it uses only paracap's public names.
"""

import base64
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

import pandas as pd

# MLflow's server sets this, and has no public sign. A release without it fails here, and so never reads a path.
from mlflow.environment_variables import _MLFLOW_IS_IN_SERVING_ENVIRONMENT as IS_SERVED
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext  # type: ignore[attr-defined]

PHOTO_COLUMNS = (0, "image", "image_2", "image_3", "image_4")  # MLflow puts a plain list in the column 0.
BATCH = 32


class ParagraphModel(PythonModel):
    # Without this MLflow warns on every load that `predict` has no annotations.
    _skip_type_hint_validation = True

    def load_context(self, context: PythonModelContext) -> None:
        bundle = Path(context.artifacts["bundle"])
        # paracap is not among this model's requirements. Where it is absent, the bundle's copy of the runtime serves.
        if importlib.util.find_spec("paracap") is None:
            sys.path.append(str(bundle / "source"))
        self.paracap = importlib.import_module("paracap")
        self.captioner = self.paracap.load(bundle)

    # Unannotated, because MLflow would take annotations for the signature.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        """For each row, its paragraph or {"error": why it has none}."""
        if not any(name in model_input for name in PHOTO_COLUMNS):  # MLflow drops a column of another name.
            raise MlflowException.invalid_parameter_value("There is no photo. Give a list, or a column named image.")
        rows, length = model_input.to_dict("records"), (params or {}).get("length")
        if len(rows) == 1 and isinstance(rows[0].get("image"), list):  # MLflow makes one row of a dict of lists.
            rows = pd.DataFrame(rows[0]).to_dict("records")
        try:
            self.captioner.caption([], length)
        except self.paracap.ParacapError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return [it for start in range(0, len(rows), BATCH) for it in self._answers(rows[start : start + BATCH], length)]

    def _answers(self, rows: list[dict[Any, Any]], length: int | None) -> list[Any]:
        try:
            return self.captioner.caption(list(map(self._item, rows)), length)
        except self.paracap.ParacapError as error:
            if len(rows) == 1:
                return [{"error": str(error).replace("\n", " ")}]
        return [answer for row in rows for answer in self._answers([row], length)]

    def _item(self, row: dict[Any, Any]) -> Any:
        cells = {name: cell for name, cell in row.items() if not _is_blank(cell)}
        photos = [self._photo(cells.pop(name)) for name in PHOTO_COLUMNS if name in cells]
        if not photos:
            raise self.paracap.ParacapError("The row has no photo.", "Give one in the column named image.")
        fields = {name: _text(cell) for name, cell in cells.items()}
        return self.paracap.ItemInput(photos, fields) if fields or photos[1:] else photos[0]

    def _photo(self, given: Any) -> Any:
        # Not pathlib, which raises on a name as long as a photo.
        is_local = not IS_SERVED.get() and (not isinstance(given, str) or os.path.exists(given))  # noqa: PTH110
        if is_local or isinstance(given, bytes):
            return given
        try:
            return base64.b64decode("".join(str(given).split()), validate=True)
        except ValueError:
            what = "not base64, and a served model reads no path" if IS_SERVED.get() else "neither a file nor base64"
            raise self.paracap.ParacapError(f"{given!r:.200} is {what}.", "Give a photo's bytes in base64.") from None


def _text(cell: Any) -> Any:
    """pandas reads a column of whole numbers as floats if any cell is blank."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell) if pd.api.types.is_scalar(cell) else cell


def _is_blank(cell: Any) -> bool:
    return not cell if isinstance(cell, str) else pd.api.types.is_scalar(cell) and pd.isna(cell)


set_model(ParagraphModel())
