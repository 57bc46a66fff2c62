"""Score with pycocoevalcap itself, for a reviewer who asks and as the tests' oracle.

It runs in a child process, because it prints to standard output and can deadlock once its Java has failed.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from importlib.metadata import version
from itertools import chain

import numpy as np

from paracap.core.errors import ParacapError
from paracap.metrics.caveats import METEOR_NEEDS_ENGLISH, cider_warnings, references_signature
from paracap.metrics.java import find_java, java_environment
from paracap.metrics.names import ALL_METRICS, checked_metrics
from paracap.metrics.scores import Scores
from paracap.text.english import is_english
from paracap.text.scored_words import CHARACTERS, needs_characters, tokenize

# Each is many times what a laptop needs.
_SECONDS_TO_START = 300
_SECONDS_A_WORD = 0.005

_HINT = "Leave out --official: paracap's own scorer computes the same metrics."


class OfficialScorer:
    """Like `Scorer`, but its scores have no intervals: the tools do not give up the counts behind them."""

    def __init__(self, references: Sequence[Sequence[str]], metrics: Sequence[str] = ALL_METRICS) -> None:
        self._metrics = checked_metrics(metrics)
        by_character = needs_characters(chain(*references))
        self._prepare = _spaced_out if by_character else _one_line
        self._references = [[self._prepare(text) for text in texts] for texts in references]
        tools = f"pycocoevalcap:{version('pycocoevalcap')}" + (f"+{CHARACTERS}" if by_character else "")
        self._signature = f"{tools}|{references_signature(references)}"

    def score(self, predictions: Sequence[str]) -> Scores:
        texts = [self._prepare(text) for text in predictions]
        metrics, warnings = list(self._metrics), cider_warnings(self._metrics, len(texts))
        if "meteor" in metrics and not is_english(chain.from_iterable(map(tokenize, chain(*self._references)))):
            metrics.remove("meteor")
            warnings.append(METEOR_NEEDS_ENGLISH)
        words = sum(len(text.split()) for group in (texts, *self._references) for text in group)
        request = {"metrics": metrics, "references": self._references, "predictions": texts}
        answer = json.loads(_run_tools(json.dumps(request), _SECONDS_TO_START + _SECONDS_A_WORD * words))
        return Scores(
            overall=dict.fromkeys(self._metrics) | {name: 100 * answer[name]["overall"] for name in metrics},
            per_image={name: 100 * np.array(answer[name]["per_image"]) for name in metrics},
            signature=self._signature,
            warnings=warnings,
        )


def _one_line(text: str) -> str:
    """The tools would move every later text to another image at a line break, and fail on half a surrogate pair."""
    return " ".join(text.splitlines()).encode(errors="replace").decode()


def _spaced_out(text: str) -> str:
    return _one_line(" ".join(tokenize(text)))


def _run_tools(request: str, timeout: float) -> str:
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", "paracap.metrics.official_process"],
            input=request,
            env=java_environment(find_java()),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise ParacapError(f"pycocoevalcap did not finish in {timeout:.0f} s.", _HINT) from None
    if child.returncode != 0:
        complaint = child.stderr.strip().rpartition("\n")[2]
        raise ParacapError(f"pycocoevalcap failed: {complaint or 'it gave no reason'}.", _HINT)
    return child.stdout
