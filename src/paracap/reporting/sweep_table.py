"""MERGED: Cut a paragraph to another's length, so that two systems can be compared with length set aside.

Sum a grid's trials up in one table, as Markdown and as CSV.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean, stdev
from typing import Any

import numpy as np
import regex
from scipy import stats

from paracap.core import escape
from paracap.metrics.names import LABELS
from paracap.metrics.scorer import Scorer
from paracap.metrics.scores import Difference
from paracap.text.scored_words import tokenize
from paracap.text.words import SENTENCE_ENDS, UNMARKED_END

# A stop inside a number, as in 2.5, ends nothing.
_SENTENCE_END = regex.compile(rf"[{regex.escape(''.join(sorted(SENTENCE_ENDS)))}]+(?!(?<=\.)\d)|{UNMARKED_END}")


def cut_to_length(paragraph: str, model: str) -> str:
    """The opening sentences of `paragraph` whose length, in the scorer's words, comes nearest to that of `model`."""
    ends = [end.end() for end in _SENTENCE_END.finditer(paragraph)] or [len(paragraph)]
    wanted = len(tokenize(model))
    return min((paragraph[:end] for end in ends), key=lambda opening: abs(len(tokenize(opening)) - wanted))


Result = Mapping[str, Any]  # A trial's result.json.
Results = Mapping[str, Mapping[int, Result]]  # By variant, then by seed.
Row = dict[str, Any]

PRINTED_SCORES = ("meteor", "cider", "bleu_1", "bleu_2", "bleu_3", "bleu_4")  # In the papers' order.


def summarise(results: Results, baseline: str, references: Sequence[Sequence[str]]) -> list[Row]:
    """A row for each variant. A difference is taken over the seeds that it and the baseline both have."""
    ciders, rows = partial(_ciders, Scorer(references, ["cider"])), []
    for variant, by_seed in results.items():
        row: Row = {"variant": variant, "seeds": len(by_seed)}
        figures = [_figures(result) for result in by_seed.values()]
        for name in figures[0]:
            values = [it[name] for it in figures]
            if None not in values:
                row |= {name: fmean(values), f"{name}_sd": stdev(values) if len(values) > 1 else None}
        row["kept_epochs"] = " ".join(str(result["best_epoch"]) for result in by_seed.values())
        pairs = _by_seed(results, variant, baseline)
        if pairs and variant != baseline:
            own = ciders([it["paragraphs"] for it, _ in pairs])
            row |= _difference("cider_difference", own - ciders([other["paragraphs"] for _, other in pairs]))
            if "at_length" in pairs[0][1]:
                cut = ciders([list(map(cut_to_length, other["at_length"], it["paragraphs"])) for it, other in pairs])
                row |= {"same_length_cider": float(cut.mean())} | _difference("same_length_difference", own - cut)
        rows.append(row)
    return rows


def compare(results: Results, pairs: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> list[Row]:
    """A row for each pair of variants that has a seed in common."""
    scorer, rows = Scorer(references, ["cider"]), []
    for first, second in pairs:
        if both := _by_seed(results, first, second):
            own, other = (_ciders(scorer, [it["paragraphs"] for it in side]) for side in zip(*both, strict=True))
            row = {"variant": f"{first} over {second}", "seeds": len(both)}
            rows.append(row | _difference("cider_difference", own - other))
    return rows


def as_csv(rows: Sequence[Row]) -> str:
    rounded = [{key: round(it, 6) if isinstance(it, float) else it for key, it in row.items()} for row in rows]
    return escape.as_csv(rounded, list(dict.fromkeys(key for row in rows for key in row)))


def as_markdown(rows: Sequence[Row], baseline: str) -> str:
    columns = {"Variant": [row["variant"] for row in rows], "Seeds": [str(row["seeds"]) for row in rows]}
    columns |= {LABELS[name]: [_spread(row, name) for row in rows] for name in PRINTED_SCORES}
    columns |= {
        f"CIDEr over {baseline}": [_interval(row, "cider_difference") for row in rows],
        f"{baseline} at this length": [_plain(row, "same_length_cider", 1) for row in rows],
        "CIDEr over that": [_interval(row, "same_length_difference") for row in rows],
        "Wrong-photo CIDEr": [_plain(row, "wrong_image_cider", 1) for row in rows],
        "Words": [_plain(row, "mean_words") for row in rows],
        "Distinct words": [_plain(row, "distinct_words") for row in rows],
        "Epochs kept": [row["kept_epochs"] for row in rows],
        "Training, s": [_plain(row, "seconds") for row in rows],
    }
    filled = [[heading, "---", *cells] for heading, cells in columns.items() if any(cells)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in filled]
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*padded, strict=True))


def pairs_as_markdown(rows: Sequence[Row]) -> str:
    return "".join(f"CIDEr of {row['variant']}: {_interval(row, 'cider_difference')}.\n\n" for row in rows)


def paired_over_seeds(differences: np.ndarray) -> Difference:
    """The mean of differences [seeds, photos], with a 95% interval that allows for the luck of both.

    Each has its own t interval, and the two are added in quadrature. A bootstrap of three seeds would be too narrow.
    """
    means = [it for it in (differences.mean(0), differences.mean(1)) if len(it) > 1]
    margin = float(np.linalg.norm([stats.t.ppf(0.975, len(it) - 1) * stats.sem(it) for it in means]))
    mean = float(differences.mean())
    return Difference(mean, (mean - margin, mean + margin))


def _by_seed(results: Results, first: str, second: str) -> list[tuple[Result, Result]]:
    others = results.get(second, {})
    return [(result, others[seed]) for seed, result in results.get(first, {}).items() if seed in others]


def _ciders(scorer: Scorer, systems: list[list[str]]) -> np.ndarray:
    return np.array([scorer.score(paragraphs).per_image["cider"] for paragraphs in systems])


def _figures(result: Result) -> Row:
    style = {name: result["style"][name] for name in ("mean_words", "distinct_words", "repeats_sentence")}
    times = {name: sum(epoch[name] for epoch in result["epochs"]) for name in ("seconds", "cpu_seconds")}
    return {**result["scores"], **style, **times}


def _difference(name: str, differences: np.ndarray) -> Row:
    value, (low, high) = paired_over_seeds(differences)
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _plain(row: Row, name: str, digits: int = 0) -> str:
    return f"{row[name]:.{digits}f}" if name in row else ""


def _spread(row: Row, name: str) -> str:
    return _plain(row, name, 1) + ("" if row.get(f"{name}_sd") is None else f" ± {row[f'{name}_sd']:.1f}")


def _interval(row: Row, name: str) -> str:
    return f"{row[name]:+.1f} ({row[f'{name}_low']:+.1f} to {row[f'{name}_high']:+.1f})" if name in row else ""
