"""Turn a detectron2 config and its weights into JSON and safetensors, running no code that either holds.

A script for detectron2's own Python: it is never imported, and has no paracap.
Arguments: a config file or a model-zoo name; the weights, or nothing for the zoo's; and the two files to write.
"""

import json
import pickle
import sys
from pathlib import Path
from typing import Any

import torch
from detectron2 import model_zoo
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from detectron2.utils.file_io import PathManager
from safetensors.torch import load_file, save_file

# All that a dictionary of arrays is made of, under NumPy 1 and 2.
PLAIN_DATA = {
    ("_codecs", "encode"),
    ("collections", "OrderedDict"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    *((f"numpy.{core}.multiarray", "_reconstruct") for core in ("core", "_core")),
    *((f"numpy.{core}.numeric", "_frombuffer") for core in ("core", "_core")),
}
HEADS = ("Res5ROIHeads", "StandardROIHeads")


class ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in PLAIN_DATA:
            raise pickle.UnpicklingError(f"{module}.{name} is not an array")
        return super().find_class(module, name)


def read_config(name: str) -> Any:
    try:
        file = name if Path(name).is_absolute() else model_zoo.get_config_file(name)
    except RuntimeError:
        sys.exit("it is neither a file nor a name in the model zoo.")
    cfg = get_cfg()
    cfg.merge_from_file(file, allow_unsafe=False)  # By default, detectron2 runs any Python that the YAML holds.
    model = cfg.MODEL
    if model.META_ARCHITECTURE != "GeneralizedRCNN" or model.ROI_HEADS.NAME not in HEADS or model.LOAD_PROPOSALS:
        sys.exit(f"it is not a Faster R-CNN that makes its own proposals, with {' or '.join(HEADS)}.")
    model.MASK_ON = model.KEYPOINT_ON = False
    # The path of the weights says nothing on the machine that a bundle is copied to.
    model.DEVICE, model.WEIGHTS, cfg.OUTPUT_DIR = "cpu", "", ""
    return cfg


def read_weights(file: Path) -> dict[str, torch.Tensor]:
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        if file.suffix == ".pkl":
            with file.open("rb") as stream:
                saved = ArrayUnpickler(stream, encoding="latin1").load()
        else:
            saved = torch.load(file, map_location="cpu", weights_only=True)
        return {name: torch.as_tensor(array) for name, array in saved.get("model", saved).items()}
    except Exception as error:  # A damaged pickle fails with errors of every type.
        sys.exit(f"{file.name} is damaged, or holds more than arrays and is not safe to load ({type(error).__name__}).")


def main() -> None:
    name, weights, config_copy, weights_copy = sys.argv[1:]
    cfg = read_config(name)
    model = build_model(cfg)
    file = Path(weights or PathManager.get_local_path(model_zoo.get_checkpoint_url(name)))
    given, needed = read_weights(file), model.state_dict()
    # detectron2's own loader only warns of these, and goes on with random numbers in their place.
    if unfit := [key for key, tensor in needed.items() if key not in given or given[key].shape != tensor.shape]:
        sys.exit(
            f"{file.name} does not fit the config: {len(unfit)} arrays are missing or misshapen, as {unfit[0]} is."
        )
    save_file({key: given[key].to(tensor.dtype).contiguous().clone() for key, tensor in needed.items()}, weights_copy)
    Path(config_copy).write_text(json.dumps(cfg, indent=2, sort_keys=True), encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except Exception as error:  # paracap shows the last line.
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))
