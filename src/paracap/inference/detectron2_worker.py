"""Find regions with Faster R-CNN. A script for detectron2's own Python: it is never imported, and has no paracap.

Arguments: the config, the weights, the most regions, and auto, cpu or cuda.
A request on standard input is a height and a width, four bytes each, and then the RGB pixels.
An answer on standard output is a length, in eight bytes, and then an npz file with `vectors` and `boxes`.
"""

import io
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.layers import batched_nms
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from safetensors.torch import load_file
from torch import Tensor

# As in bottom-up attention (Anderson et al., 2018).
PROPOSALS = 300
MOST_OVERLAP = 0.3


def load_model(config: Path, weights: Path, count: int, device: str) -> Any:
    cfg = get_cfg()
    cfg.set_new_allowed(True)  # Another build of detectron2 may have written it.
    cfg.merge_from_other_cfg(CfgNode(json.loads(config.read_bytes())))
    cfg.MODEL.DEVICE = "cuda" if device == "cuda" or (device == "auto" and torch.cuda.is_available()) else "cpu"
    cfg.MODEL.RPN.POST_NMS_TOPK_TEST = min(cfg.MODEL.RPN.POST_NMS_TOPK_TEST, max(PROPOSALS, count))
    model = build_model(cfg).eval()
    model.load_state_dict(load_file(weights))
    return model


def find_regions(model: Any, pixels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """RGB [3, H, W] -> vectors [N, D] and boxes [N, 4] from 0 to 1, the most confident first. 1 <= N <= count."""
    images = model.preprocess_image([{"image": pixels.flip(0) if model.input_format == "BGR" else pixels}])
    maps = model.backbone(images.tensor)
    boxes = model.proposal_generator(images, maps)[0][0].proposal_boxes
    height, width = pixels.shape[1:]
    whole_photo = torch.tensor([[0.0, 0.0, width, height]], device=model.device)
    if not len(boxes):  # A policy must have something to attend to.
        boxes = Boxes(whole_photo)
    heads = model.roi_heads
    if hasattr(heads, "res5"):
        vectors = heads.res5(heads.pooler([maps[name] for name in heads.in_features], [boxes])).mean((2, 3))
    else:
        vectors = heads.box_head(heads.box_pooler([maps[name] for name in heads.box_in_features], [boxes]))
        vectors = vectors.mean((2, 3)) if vectors.ndim == 4 else vectors
    proposals = [Instances((height, width), proposal_boxes=boxes)]
    (odds,) = heads.box_predictor.predict_probs(heads.box_predictor(vectors), proposals)
    confidence, kinds = odds[:, :-1].max(1)  # The last class is the background.
    kept = batched_nms(boxes.tensor, confidence, kinds, MOST_OVERLAP)[:count]
    return vectors[kept], boxes.tensor[kept] / whole_photo[0, [2, 3, 2, 3]]


def main() -> None:
    # Whatever a library prints must not land among the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    torch.backends.cudnn.allow_tf32 = False
    config, weights, count, device = sys.argv[1:]
    model = load_model(Path(config), Path(weights), int(count), device)
    while shape := sys.stdin.buffer.read(8):
        height, width = np.frombuffer(shape, "<u4").tolist()
        pixels = np.frombuffer(sys.stdin.buffer.read(height * width * 3), np.uint8).reshape(height, width, 3)
        with torch.no_grad():
            vectors, boxes = find_regions(model, torch.tensor(pixels).permute(2, 0, 1), int(count))
        answer = io.BytesIO()
        np.savez(answer, vectors=vectors.cpu().numpy(), boxes=boxes.cpu().numpy())
        answers.write(answer.tell().to_bytes(8, "little") + answer.getvalue())
        answers.flush()


if __name__ == "__main__":
    main()
