"""How much faster than pycocoevalcap the scorer, the command and the reward are. Each must first agree with it."""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import coco_peer
import numpy as np
from harness import compare, data_folder, record

from paracap.data.readers import read_source
from paracap.metrics.names import BLEU_ORDERS, NGRAM_METRICS
from paracap.metrics.scorer import Scorer
from paracap.text import ptb

REWARD_BATCH = 80


def time_scorers(predictions: list[str], references: list[list[str]]) -> dict[str, float]:
    """From raw text to scores, with nothing remembered from an earlier round."""

    def ours() -> dict[str, float | None]:
        ptb._cached_words.cache_clear()
        return Scorer(references, NGRAM_METRICS).score(predictions).overall

    def peer() -> dict[str, float]:
        return coco_peer.score(predictions, references)

    _check_agreement(ours(), peer())
    return compare("Scoring", ours, peer)


def time_commands(predictions: Path, references: Path) -> dict[str, float]:
    """From starting Python to the printed result. Ours also computes the intervals and the style statistics."""
    ours = ["-m", "paracap", "score", "--json", "--metrics", ",".join(NGRAM_METRICS)]
    peer = [coco_peer.__file__]

    def run(arguments: list[str]) -> dict[str, Any]:
        command = [sys.executable, *arguments, str(predictions), str(references)]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    _check_agreement(run(ours), run(peer))
    return compare("Whole command", lambda: run(ours), lambda: run(peer))


def time_rewards(texts: list[str], references: list[list[str]], training: list[list[str]]) -> dict[str, float]:
    """With a training set's worth of document frequencies. Ours tokenizes on the clock; the peer is spared that."""
    corpus = references + training
    names = [*BLEU_ORDERS, "cider"]
    reward = Scorer(corpus, names, as_reward=True)
    peer_reward = coco_peer.Reward([[_with_end(text) for text in photo] for photo in corpus])
    tokenized = [_with_end(text) for text in texts]
    photos, items = list(range(len(texts))), reward.items[: len(texts)]
    batches = [slice(start, start + REWARD_BATCH) for start in range(0, len(texts), REWARD_BATCH)]

    def ours() -> list[dict[str, np.ndarray]]:
        return [{name: reward.stats(name, items[at], texts[at]).per_item for name in names} for at in batches]

    def peer() -> list[dict[str, np.ndarray]]:
        return [peer_reward.scores(photos[batch], tokenized[batch]) for batch in batches]

    for our_batch, peer_batch in zip(ours(), peer(), strict=True):
        _check_agreement(our_batch, peer_batch)
    return compare("Reward", ours, peer)


def _with_end(text: str) -> str:
    return " ".join([*ptb.tokenize(text), "END"])


def _check_agreement(ours: Mapping[str, Any], peers: Mapping[str, Any]) -> None:
    for name, values in peers.items():
        np.testing.assert_allclose(ours[name], values, rtol=0, atol=1e-9, err_msg=name)


def main() -> None:
    data = data_folder()
    files = data / "scored-predictions/scst_test.json", data / "scored-predictions/references_test.json"
    predictions, references = coco_peer.read(*files)
    training = [[row.text] for row in read_source(data / "stanford").records if row.split == "train"]
    figures = {
        "paragraphs": len(predictions),
        "scorer": time_scorers(predictions, references),
        "command": time_commands(*files),
        "reward": time_rewards(predictions, references, training),
    }
    record("scoring", figures)


if __name__ == "__main__":
    main()
