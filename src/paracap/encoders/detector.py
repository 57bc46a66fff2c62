"""DETR, or a transformers detector of its family, as a module that gives a photo's most confident regions."""

from pathlib import Path

import torch
from torch import Tensor, nn

from paracap.core.settings.schema import FeatureSettings
from paracap.encoders.processor import read_preprocessing

# A model's files do not say what it was trained on.
TRAINED_ON = {f"facebook/detr-resnet-{variant}": "COCO 2017" for variant in ("50", "50-dc5", "101", "101-dc5")}


class DetectorEncoder(nn.Module):
    """A region is one of the detector's queries: its last hidden state, and the box that is predicted from that."""

    def __init__(self, folder: Path, revision: str | None, settings: FeatureSettings) -> None:
        import transformers

        super().__init__()
        self.model = transformers.AutoModelForObjectDetection.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
        ).eval()
        self.preprocessing, self.takes_bgr = read_preprocessing(folder, settings.size)
        self.revision = revision
        with torch.no_grad():
            vectors, _, _ = self.candidates(torch.zeros(1, 3, self.preprocessing.size, self.preprocessing.size))
        self.count = min(settings.regions, vectors.shape[1])

    def candidates(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, 3, size, size] -> every query's vector [B, Q, D], box [B, Q, 4] and confidence [B, Q]."""
        found = self.model(pixel_values=pixels.flip(1) if self.takes_bgr else pixels)
        centres, sides = found.pred_boxes.chunk(2, dim=2)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], dim=2).clamp(0, 1)
        # DETR's last class is "no object". Its descendants have none, and judge each class by itself.
        has_background = found.logits.shape[2] > self.model.config.num_labels
        odds = found.logits.softmax(2)[..., :-1] if has_background else found.logits.sigmoid()
        return found.last_hidden_state[:, -boxes.shape[1] :], boxes, odds.amax(2)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, 3, size, size] -> vectors [B, R, D], boxes [B, R, 4], mask [B, R], the most confident first."""
        vectors, boxes, confidence = self.candidates(pixels)
        best = confidence.topk(self.count, dim=1).indices
        vectors, boxes = (it.gather(1, best.unsqueeze(2).expand(-1, -1, it.shape[2])) for it in (vectors, boxes))
        return vectors, boxes, torch.ones_like(best, dtype=torch.bool)
