"""Score the policy after each epoch, on the validation split alone."""

import math

import torch

from paracap.core.settings.schema import TrainSettings
from paracap.inference.streams import batched
from paracap.metrics.scorer import Scorer
from paracap.text.scored_words import tokenize
from paracap.training.batches import Batches
from paracap.training.corpus import Corpus
from paracap.training.engine import Engine, SamplingNoise

BATCH_SIZE, BATCH_SIZE_ON_GPU = 64, 256
MOST_ITEMS = 64  # For a large policy on a CPU, where writing a paragraph costs as much as learning one.


class Validator:
    """Searches greedily under the training settings, so that a change to `decode` never calls for retraining."""

    def __init__(self, corpus: Corpus, settings: TrainSettings, engine: Engine, batches: Batches) -> None:
        self.settings, self.engine, self.loader, self.group = settings, engine, batches.loader, batches.group
        self.names = ["cider", "bleu_3", "bleu_4", "rouge_l", settings.monitor]
        self.names += ["truth", "coverage"] if settings.monitor == "true_content" else []
        rows = [row for row, item in enumerate(corpus.items) if item.is_for_tuning]
        if engine.policy.is_large and not engine.hardware.on_gpu:
            rows = rows[:: math.ceil(len(rows) / MOST_ITEMS)]
        items = [corpus.items[row] for row in rows]
        self.scorer = Scorer(items, self.names, corpus.photo_folder, "train.monitor", models=corpus.models)
        self.scorer.require_language(self.names)
        shown = [corpus.shown[row] for row in rows[self.group.shard]]
        self.batches = list(batched(shown, BATCH_SIZE_ON_GPU if engine.hardware.on_gpu else BATCH_SIZE))

    def __call__(self) -> dict[str, float]:
        paragraphs = self.group.gather(self.paragraphs())
        metrics = {f"val_{name}": self.scorer.stats(name, self.scorer.items, paragraphs).overall for name in self.names}
        return metrics | {"val_words": sum(len(tokenize(text)) for text in paragraphs) / len(paragraphs)}

    @torch.no_grad()
    def paragraphs(self) -> list[str]:
        policy, settings, written = self.engine.policy.eval(), self.settings, []
        with self.engine.running(policy):
            for batch, inputs in zip(self.batches, self.loader(self.batches), strict=True):
                noise = SamplingNoise.greedy(len(batch), settings.max_tokens)
                found = self.engine.generate(*policy.start(inputs), noise, settings.repeat_penalty).tolist()
                written += [policy.tokenizer.for_item(it.fields).decode(found[row]) for row, it in enumerate(batch)]
        return written
