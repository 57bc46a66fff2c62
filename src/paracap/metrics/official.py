"""Score with pycocoevalcap itself, for a reviewer who asks and as the tests' oracle.

It runs in a child process (this module again), because it prints to standard output and can deadlock once its Java
has failed. A request goes in as JSON on standard input, and the scores come out as JSON.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from paracap.core.errors import ParacapError
from paracap.metrics.base import Scores, cider_warnings, references_signature
from paracap.metrics.meteor import NEEDS_ENGLISH, find_java, java_environment
from paracap.metrics.names import BLEU_ORDERS, COCO_METRICS
from paracap.text.english import is_english
from paracap.text.scored_words import CHARACTERS, needs_characters, tokenize

# Each is many times what a laptop needs.
_SECONDS_TO_START, _SECONDS_A_WORD = 300, 0.005
_HINT = "Leave out --official: paracap's own scorer computes the same metrics."


class OfficialScorer:
    """Like `Scorer`, but its scores have no intervals: the tools do not give up the counts behind them."""

    def __init__(self, references: Sequence[Sequence[str]], metrics: Sequence[str] = COCO_METRICS) -> None:
        self._metrics, self._by_character = metrics, needs_characters(chain(*references))
        self._references = [list(map(self._one_line, texts)) for texts in references]
        tools = f"pycocoevalcap:{version('pycocoevalcap')}" + (f"+{CHARACTERS}" if self._by_character else "")
        self._signature = f"{tools}|{references_signature(references)}"

    def score(self, predictions: Sequence[str]) -> Scores:
        texts = list(map(self._one_line, predictions))
        metrics, warnings = list(self._metrics), cider_warnings(self._metrics, len(texts))
        if "meteor" in metrics and not is_english(chain.from_iterable(map(tokenize, chain(*self._references)))):
            metrics.remove("meteor")
            warnings.append(NEEDS_ENGLISH)
        timeout = _SECONDS_TO_START + _SECONDS_A_WORD * sum(len(it.split()) for it in chain(texts, *self._references))
        answer = _ask_child(json.dumps([metrics, self._references, texts]), timeout)
        overall = dict.fromkeys(self._metrics) | {name: 100 * answer[name][0] for name in metrics}
        return Scores(overall, {name: 100 * np.array(answer[name][1]) for name in metrics}, self._signature, warnings)

    def _one_line(self, text: str) -> str:
        """The tools would move every later text to another image at a line break, and fail on half a surrogate pair."""
        return " ".join(tokenize(text) if self._by_character else text.splitlines()).encode(errors="replace").decode()


def _ask_child(request: str, timeout: float) -> dict[str, Any]:
    command, environment = [sys.executable, "-P", "-m", __name__], java_environment(find_java())
    try:
        child = subprocess.run(command, input=request.encode(), env=environment, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise ParacapError(f"pycocoevalcap did not finish in {timeout:.0f} s.", _HINT) from None
    if child.returncode != 0:
        reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ParacapError(f"pycocoevalcap failed: {reason or 'it gave no reason'}.", _HINT)
    return json.loads(child.stdout)


def _run_tools(metrics: Sequence[str], references: list[list[str]], predictions: list[str]) -> dict[str, Any]:
    """Each metric's corpus score, and its list of a score for each image. Only the child loads the tools."""
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.meteor.meteor import Meteor
    from pycocoevalcap.rouge.rouge import Rouge
    from pycocoevalcap.tokenizer import ptbtokenizer

    # The tokenizer writes beside its own source file, which a read-only install forbids, so it is told it lives here.
    with tempfile.TemporaryDirectory() as folder:
        jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
        ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR, ptbtokenizer.__file__ = str(jar), str(Path(folder, "ptbtokenizer.py"))
        truths, guesses = (
            ptbtokenizer.PTBTokenizer().tokenize({at: [{"caption": it} for it in own] for at, own in enumerate(side)})
            for side in (references, [[text] for text in predictions])
        )
    tools = {"meteor": Meteor, "rouge_l": Rouge, "cider": Cider}
    results = {name: tools[name]().compute_score(truths, guesses) for name in metrics if name in tools}
    if BLEU_ORDERS.keys() & metrics:
        results.update(zip(BLEU_ORDERS, zip(*Bleu(4).compute_score(truths, guesses), strict=True), strict=True))
    return {name: (overall, list(each)) for name, (overall, each) in results.items()}


if __name__ == "__main__":
    try:
        with redirect_stdout(sys.stderr):
            scores = _run_tools(*json.load(sys.stdin))
    except Exception as error:
        print(repr(error), file=sys.stderr, flush=True)
        os._exit(1)  # An orderly exit would wait for ever on a lock that the failed METEOR still holds.
    json.dump(scores, sys.stdout)
