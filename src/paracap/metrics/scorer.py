"""Score paragraphs as the COCO caption tools do."""

from collections.abc import Sequence
from functools import partial

from paracap.errors import ParacapError
from paracap.metrics.caveats import cider_warnings, references_signature
from paracap.metrics.meteor import meteor, meteor_counts
from paracap.metrics.names import ALL_METRICS, BLEU_ORDERS, NGRAM_METRICS, checked_metrics
from paracap.metrics.ngrams import NgramReferences, bleu
from paracap.metrics.scores import Scores, Tally
from paracap.text import ptb

__all__ = ["ALL_METRICS", "NGRAM_METRICS", "Scorer", "Scores"]

# Change a name here whenever a change to the code moves that score.
_VERSIONS = f"tok:ptb-{ptb.VERSION}|bleu:coco-1|meteor:1.5|rouge_l:coco-1|cider:d-1"


class Scorer:
    """References, one list of texts for each image, prepared once for any number of systems."""

    def __init__(self, references: Sequence[Sequence[str]], metrics: Sequence[str] = ALL_METRICS) -> None:
        self._metrics = checked_metrics(metrics)
        self._words = [[ptb.tokenize(text) for text in texts] for texts in references]
        self._ngrams = NgramReferences(self._words)
        self._signature = f"paracap|{_VERSIONS}|{references_signature(references)}"

    def score(self, predictions: Sequence[str]) -> Scores:
        """Score one prediction for each image, in the references' order."""
        words = [ptb.tokenize(text) for text in predictions]
        matches = self._ngrams.match(range(len(self._words)), words)
        warnings = cider_warnings(self._metrics, len(words))
        tallies: dict[str, Tally | None] = dict.fromkeys(self._metrics)
        for name in self._metrics:
            if name in BLEU_ORDERS:
                tallies[name] = Tally(matches.bleu_counts, partial(bleu, order=BLEU_ORDERS[name]))
            elif name == "cider":
                tallies[name] = Tally.mean_of(matches.cider)
            elif name == "rouge_l":
                tallies[name] = Tally.mean_of(self._ngrams.rouge_l(words))
            else:
                try:
                    tallies[name] = Tally(meteor_counts(self._words, words), meteor)
                except ParacapError as error:
                    warnings.append(f"METEOR is missing. {error.cause} {error.mend}")
        return Scores.from_tallies(tallies, self._signature, warnings)
