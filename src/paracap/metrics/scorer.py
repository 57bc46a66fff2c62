"""Run metrics by their names: built in, or the user's own `module:name`."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from paracap.core import plugins
from paracap.core.items import Item, Text
from paracap.metrics.base import Metric, MetricUnavailableError, Scores, Stats, cider_warnings, references_signature
from paracap.metrics.coco import CocoMetric, References
from paracap.metrics.names import COCO_METRICS
from paracap.text import ptb, scored_words

# Change a name here whenever a change to the code moves that score.
_VERSIONS = "bleu:coco-1|meteor:1.5|rouge_l:coco-1|cider:d-1"
_CONTRACT = (
    "It is a paracap.Metric with score(items, texts), or a function(paragraphs, references, images),"
    " and returns a finite number for each paragraph."
)


class Scorer:
    """Metrics, prepared once on some items for any number of systems. An item may be just its reference texts.

    `setting` is where the user named the metrics, for messages.
    """

    def __init__(
        self,
        items: Iterable[Item | Sequence[str]],
        metrics: Iterable[str] = COCO_METRICS,
        photo_folder: Path = Path(),
        setting: str = "evaluate.metrics",
        as_reward: bool = False,
    ) -> None:
        self.items = [it if isinstance(it, Item) else Item("", (), texts=tuple(map(Text, it))) for it in items]
        self._references = References(self.items, as_reward)
        self._user_code = partial(plugins.user_code, setting=setting, hint=_CONTRACT)
        self._metrics: dict[str, Metric] = {}
        for name in dict.fromkeys(metrics):
            if not plugins.is_plugin(name):
                self._metrics[name] = CocoMetric(name, self._references)
                continue
            found = plugins.load(name, setting)
            with self._user_code(name):
                is_class = isinstance(found, type) and issubclass(found, Metric)
                self._metrics[name] = found(list(self.items), photo_folder) if is_class else _Function(found)

    def stats(self, name: str, items: Sequence[Item], texts: Sequence[str]) -> Stats:
        """One metric, on any of the scorer's items."""
        if not plugins.is_plugin(name):
            return self._metrics[name].stats(items, texts)
        with self._user_code(name):
            return self._metrics[name].stats(list(items), list(texts))  # Copies, since other metrics read them too.

    def score(self, texts: Sequence[str]) -> Scores:
        """Every metric, on one text for each item."""
        stats: dict[str, Stats | None] = dict.fromkeys(self._metrics)
        warnings = cider_warnings(self._metrics, len(texts))
        for name in self._metrics:
            try:
                stats[name] = self.stats(name, self.items, texts)
            except MetricUnavailableError as error:
                warnings.append(f"{error.cause} {error.hint}".strip())
        return Scores.from_stats(stats, self._signature, warnings)

    @cached_property
    def _signature(self) -> str:
        tokenizer = f"ptb-{ptb.VERSION}" + (f"+{scored_words.CHARACTERS}" if self._references.by_character else "")
        return f"paracap|tok:{tokenizer}|{_VERSIONS}|{references_signature([it.references for it in self.items])}"


class _Function(Metric):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def score(self, items: Sequence[Item], texts: Sequence[str]) -> Any:
        return self.function(list(texts), [item.references for item in items], [item.photo.image for item in items])
