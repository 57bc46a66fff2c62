"""Score the policy after each epoch, on the validation split alone."""

import torch

from paracap.core.settings.schema import TrainSettings
from paracap.metrics.scorer import NGRAM_METRICS, Scorer
from paracap.text.scored_words import tokenize
from paracap.training.corpus import Corpus
from paracap.training.engines import Engine
from paracap.training.feed import Feed
from paracap.training.process_group import ALONE, Team
from paracap.training.sampling import Chance

BATCH_SIZE, BATCH_SIZE_ON_CARD = 64, 256


class Validator:
    """Searches greedily under the training settings, so that a change to `decode` never calls for retraining."""

    def __init__(self, corpus: Corpus, settings: TrainSettings, engine: Engine, feed: Feed, team: Team = ALONE) -> None:
        self.vocabulary = corpus.vocabulary
        self.settings = settings
        self.engine = engine
        self.feed = feed
        self.team = team
        rows = [row for row, item in enumerate(corpus.photos) if item.is_for_tuning]
        self.scorer = Scorer([corpus.photos[row].references for row in rows], NGRAM_METRICS)
        rows, size = rows[team.share], BATCH_SIZE_ON_CARD if engine.hardware.on_card else BATCH_SIZE
        self.batches = [rows[start : start + size] for start in range(0, len(rows), size)]

    def __call__(self) -> dict[str, float]:
        paragraphs = self.team.gather(self.paragraphs())
        scores = self.scorer.score(paragraphs).overall
        figures = {f"val_{name}": scores[name] or 0.0 for name in ("cider", "bleu_3", "bleu_4", "rouge_l")}
        return figures | {"val_words": sum(len(tokenize(text)) for text in paragraphs) / len(paragraphs)}

    @torch.no_grad()
    def paragraphs(self) -> list[str]:
        policy, settings, rows = self.engine.policy.eval(), self.settings, []
        with self.engine.running(policy):
            for photos in self.feed(self.batches):
                chance = Chance.greedy(len(photos[0]), settings.max_tokens)
                rows += self.engine.write(*policy.start(*photos), chance, settings.repeat_penalty).tolist()
        return [self.vocabulary.decode(row) for row in rows]
