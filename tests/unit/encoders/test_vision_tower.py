import shutil

import torch
import transformers

from paracap.encoders.vision_tower import VisionTower


def test_it_gives_what_transformers_does_whatever_the_norms_have_learned(tiny_vlm, tmp_path):
    torch.manual_seed(0)
    model = transformers.Idefics3ForConditionalGeneration.from_pretrained(tiny_vlm).eval()
    tower, pixels = model.model.vision_model, torch.randn(2, 3, 16, 16)
    with torch.no_grad():
        for gain_or_bias in (it for it in tower.parameters() if it.ndim == 1):
            gain_or_bias += torch.randn_like(gain_or_bias) / 2
        model.save_pretrained(folder := shutil.copytree(tiny_vlm, tmp_path / "model"))
        expected = model.model.connector(tower(pixels).last_hidden_state)
        torch.testing.assert_close(VisionTower(folder)(pixels), expected, atol=1e-4, rtol=1e-4)
