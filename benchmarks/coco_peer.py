"""pycocoevalcap as its users call it, without METEOR. As a command: `coco_peer.py PREDICTIONS REFERENCES`.

It imports nothing of paracap, so that the command's time is the peer's alone.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.cider.cider_scorer import CiderScorer
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer


def read(predictions_file: Path, references_file: Path) -> tuple[list[str], list[list[str]]]:
    references = defaultdict(list)
    for row in json.loads(references_file.read_bytes())["annotations"]:
        references[row["image_id"]].append(row["caption"])
    predicted = json.loads(predictions_file.read_bytes())["imgToEval"]
    return [predicted[str(image)]["caption"] for image in references], list(references.values())


def score(predictions: list[str], references: list[list[str]]) -> dict[str, float]:
    truths, guesses = _tokenized(references), _tokenized([[text] for text in predictions])
    return {
        "bleu_4": 100 * Bleu(4).compute_score(truths, guesses, verbose=0)[0][3],
        "rouge_l": 100 * Rouge().compute_score(truths, guesses)[0],
        "cider": 100 * Cider().compute_score(truths, guesses)[0],
    }


class Reward:
    """CIDEr-D and BLEU-4 on text that is already tokenized, with the document frequencies counted once."""

    def __init__(self, references: list[list[str]]) -> None:
        self._references = references
        corpus = CiderScorer()
        for texts in references:
            corpus.cook_append(None, texts)
        corpus.compute_doc_freq()
        self._frequencies = corpus.document_frequency

    def scores(self, photos: list[int], texts: list[str]) -> dict[str, np.ndarray]:
        truths = {row: self._references[photo] for row, photo in enumerate(photos)}
        cider = CiderScorer()
        cider.document_frequency = self._frequencies
        for row, text in enumerate(texts):
            cider.cook_append(text, truths[row])
        # It takes the corpus's size from the length of this list, and reads no further than the batch.
        cider.crefs += [None] * (len(self._references) - len(texts))
        bleu = Bleu(4).compute_score(truths, {row: [text] for row, text in enumerate(texts)}, verbose=0)[1][3]
        return {"bleu_4": np.array(bleu), "cider": np.array(cider.compute_cider())}


def _tokenized(texts_by_image: list[list[str]]) -> dict[int, list[str]]:
    rows = {image: [{"caption": text} for text in texts] for image, texts in enumerate(texts_by_image)}
    return PTBTokenizer().tokenize(rows)


if __name__ == "__main__":
    print(json.dumps(score(*read(Path(sys.argv[1]), Path(sys.argv[2])))))
