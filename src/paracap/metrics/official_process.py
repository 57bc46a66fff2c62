"""The child process of `OfficialScorer`: a request comes as JSON on standard input, and the scores leave as JSON."""

import json
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer import ptbtokenizer

from paracap.metrics.names import BLEU_ORDERS

_TOOLS = {"meteor": Meteor, "rouge_l": Rouge, "cider": Cider}


def run_tools(metrics: Sequence[str], references: list[list[str]], predictions: list[str]) -> dict[str, Any]:
    truths, guesses = _tokenized(references, [[text] for text in predictions])
    results = {name: _TOOLS[name]().compute_score(truths, guesses) for name in metrics if name in _TOOLS}
    if BLEU_ORDERS.keys() & metrics:
        results.update(zip(BLEU_ORDERS, zip(*Bleu(4).compute_score(truths, guesses), strict=True), strict=True))
    return {name: {"overall": overall, "per_image": list(each)} for name, (overall, each) in results.items()}


def _tokenized(*sets: list[list[str]]) -> list[dict[int, list[str]]]:
    # The tokenizer writes beside its own source file, which a read-only install forbids, so it is told it lives here.
    with tempfile.TemporaryDirectory() as folder:
        jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
        ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR = str(jar)
        ptbtokenizer.__file__ = str(Path(folder, "ptbtokenizer.py"))
        tokenize = ptbtokenizer.PTBTokenizer().tokenize
        return [
            tokenize({image: [{"caption": text} for text in texts] for image, texts in enumerate(texts_by_image)})
            for texts_by_image in sets
        ]


def main() -> None:
    try:
        with redirect_stdout(sys.stderr):
            scores = run_tools(**json.load(sys.stdin))
    except Exception as error:
        print(repr(error), file=sys.stderr, flush=True)
        # An orderly exit would wait for ever on a lock that the failed METEOR still holds.
        os._exit(1)
    json.dump(scores, sys.stdout)


if __name__ == "__main__":
    main()
