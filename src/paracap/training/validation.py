"""Score the policy after each epoch, on the validation split alone."""

from paracap.decoding.search import search
from paracap.metrics.scorer import NGRAM_METRICS, Scorer
from paracap.models.backend import TorchBackend
from paracap.models.policy import Policy
from paracap.settings.schema import DecodeSettings, TrainSettings
from paracap.text.ptb import tokenize
from paracap.training.corpus import Corpus

BATCH_SIZE = 64


class Validator:
    """Searches greedily under the training settings, so that a change to `decode` never calls for retraining."""

    def __init__(self, corpus: Corpus, settings: TrainSettings) -> None:
        self.corpus = corpus
        self.rows = corpus.rows("val")
        self.scorer = Scorer(corpus.references("val"), NGRAM_METRICS)
        self.decode = DecodeSettings(beam=1, repeat_penalty=settings.repeat_penalty, max_tokens=settings.max_tokens)

    def __call__(self, policy: Policy) -> dict[str, float]:
        policy.eval()
        paragraphs = []
        for start in range(0, len(self.rows), BATCH_SIZE):
            rows = self.rows[start : start + BATCH_SIZE]
            found = search(TorchBackend(policy, self.corpus.regions.take(rows)), len(rows), self.decode)
            paragraphs += [self.corpus.vocabulary.decode(candidates[0].tokens) for candidates in found]
        scores = self.scorer.score(paragraphs).overall
        figures = {f"val_{name}": scores[name] or 0.0 for name in ("cider", "bleu_4", "rouge_l")}
        return figures | {"val_words": sum(len(tokenize(text)) for text in paragraphs) / len(paragraphs)}
