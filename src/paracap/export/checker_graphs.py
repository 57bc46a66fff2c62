"""Write a checker's pretrained model as ONNX graphs."""

from pathlib import Path

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor

from paracap.encoders.blip import YesOrNo
from paracap.encoders.processor import load_model, quiet_transformers, read_preprocessing
from paracap.export.graphs import write_graph
from paracap.export.quantize import quantize
from paracap.inference.checker import MEMORY_GRAPH, MOST_TOKENS, PHOTO_GRAPH, TEXT_GRAPH, TOKENIZER
from paracap.inference.manifest import Preprocessing

# BLIP's own 384 pixels take twice as long, and 224 tell true from false less well.
BLIP_SIZE = 288


def export_questions(model: Path, folder: Path) -> Preprocessing:
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.enable_truncation(MOST_TOKENS)
    blip = load_model(model, "BlipForQuestionAnswering")
    preprocessing, _ = read_preprocessing(model, min(BLIP_SIZE, blip.config.vision_config.image_size))
    network = YesOrNo(blip, tokenizer.get_vocab()["yes"], tokenizer.get_vocab()["no"])
    patches = torch.zeros(7, blip.config.vision_config.hidden_size)
    asked = {"ids": torch.arange(9), "lengths": torch.tensor([2, 3, 4]), "memory": network.project(patches)[0].detach()}
    write_graph(network, _pixels(preprocessing), ["vectors"], folder / PHOTO_GRAPH, function=network.encode)
    write_graph(network, {"patches": patches}, ["memory"], folder / MEMORY_GRAPH, function=network.project)
    write_graph(network, asked, ["log_odds"], folder / TEXT_GRAPH, axes=[2], function=network.answer)
    _finish(tokenizer, folder)
    return preprocessing


def export_similarity(model: Path, folder: Path) -> Preprocessing:
    siglip = load_model(model)
    length = siglip.config.text_config.max_position_embeddings
    loaded = quiet_transformers().PreTrainedTokenizerFast.from_pretrained(model)
    tokenizer = loaded.backend_tokenizer
    # SigLIP reads its last position, and was trained with every text padded to it.
    tokenizer.enable_padding(length=length, pad_id=loaded.pad_token_id, pad_token=loaded.pad_token)
    tokenizer.enable_truncation(length)
    preprocessing, _ = read_preprocessing(model)

    def patch_vectors(pixels: Tensor) -> tuple[Tensor]:
        """[photos, patches, width]. The head that pools a whole photo into the texts' space is given each alone."""
        patches = siglip.vision_model(pixels).last_hidden_state
        pooled = siglip.vision_model.head(patches.flatten(0, 1)[:, None])
        return (F.normalize(pooled, dim=1).view_as(patches),)

    def text_vectors(ids: Tensor) -> tuple[Tensor]:
        return (F.normalize(siglip.text_model(ids).pooler_output, dim=1),)

    texts = {"ids": torch.zeros(2, length, dtype=torch.long)}
    write_graph(siglip, _pixels(preprocessing), ["vectors"], folder / PHOTO_GRAPH, function=patch_vectors)
    write_graph(siglip, texts, ["vectors"], folder / TEXT_GRAPH, function=text_vectors)
    _finish(tokenizer, folder)
    return preprocessing


def _pixels(preprocessing: Preprocessing) -> dict[str, Tensor]:
    return {"pixels": torch.zeros(2, 3, preprocessing.size, preprocessing.size)}


def _finish(tokenizer: Tokenizer, folder: Path) -> None:
    tokenizer.save(str(folder / TOKENIZER), pretty=False)
    for graph in folder.glob("*.onnx"):
        quantize(graph)
