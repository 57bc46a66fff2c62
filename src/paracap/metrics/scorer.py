"""Score paragraphs as the COCO caption tools do."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

from paracap.core.errors import ParacapError
from paracap.metrics.caveats import METEOR_NEEDS_ENGLISH, cider_warnings, references_signature
from paracap.metrics.meteor import meteor, meteor_counts
from paracap.metrics.names import ALL_METRICS, BLEU_ORDERS, NGRAM_METRICS, checked_metrics
from paracap.metrics.ngrams import NgramReferences, bleu
from paracap.metrics.scores import Scores, Tally
from paracap.text import ptb, scored_words
from paracap.text.english import is_english

__all__ = ["ALL_METRICS", "NGRAM_METRICS", "Scorer", "Scores"]

# Change a name here whenever a change to the code moves that score.
_VERSIONS = "bleu:coco-1|meteor:1.5|rouge_l:coco-1|cider:d-1"


class Scorer:
    """References, one list of texts for each image, prepared once for any number of systems."""

    def __init__(self, references: Sequence[Sequence[str]], metrics: Sequence[str] = ALL_METRICS) -> None:
        self._metrics = checked_metrics(metrics)
        # The references alone decide, so that every system is cut alike and the signature can say how.
        by_character = scored_words.needs_characters(chain(*references))
        self._tokenize = scored_words.tokenize if by_character else ptb.tokenize
        self._words = [[self._tokenize(text) for text in texts] for texts in references]
        self._ngrams = NgramReferences(self._words)
        tokenizer = f"ptb-{ptb.VERSION}" + (f"+{scored_words.CHARACTERS}" if by_character else "")
        self._signature = f"paracap|tok:{tokenizer}|{_VERSIONS}|{references_signature(references)}"

    def score(self, predictions: Sequence[str]) -> Scores:
        """Score one prediction for each image, in the references' order."""
        words = [self._tokenize(text) for text in predictions]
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
            elif not is_english(chain.from_iterable(chain(*self._words))):
                warnings.append(METEOR_NEEDS_ENGLISH)
            else:
                try:
                    tallies[name] = Tally(meteor_counts(self._words, words), meteor)
                except ParacapError as error:
                    warnings.append(f"METEOR is missing. {error.cause} {error.hint}")
        return Scores.from_tallies(tallies, self._signature, warnings)
