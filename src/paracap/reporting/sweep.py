"""Sum a sweep's trials up: one table, as Markdown and as CSV, and their training curves."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy import stats

from paracap.core import escape
from paracap.core.files import replacing
from paracap.metrics.names import format_score, label
from paracap.metrics.scorer import Scorer
from paracap.metrics.style import ends_mid_sentence
from paracap.text.scored_words import tokenize
from paracap.text.sentences import split_sentences

Result = Mapping[str, Any]  # A trial's result.json.
Results = Mapping[str, Mapping[int, Result]]  # By variant, then by seed.
Row = dict[str, Any]

PRINTED_SCORES = ("meteor", "cider", "bleu_1", "bleu_2", "bleu_3", "bleu_4")  # In the papers' order.
# The CRL paper's Figure 4, and beside it length and time, which that figure hides.
STEPS, SECONDS = ("step", "Training steps"), ("seconds_so_far", "Seconds of training")
PANELS = (
    (STEPS, "val_bleu_3", "BLEU-3 on val"),
    (STEPS, "val_bleu_4", "BLEU-4 on val"),
    (STEPS, "val_cider", "CIDEr on val"),
    (STEPS, "reward", "Mean reward of the training samples"),
    (STEPS, "val_words", "Words a paragraph on val"),
    (SECONDS, "val_cider", "CIDEr on val"),
)


def tabulate(
    results: Results, baseline: str, pairs: Sequence[Sequence[str]], references: Sequence[Sequence[str]]
) -> tuple[str, list[Row]]:
    """The Markdown; and a row for each variant, then for each of `pairs` that has a seed in common."""
    scorer, rows = Scorer(references, ["cider"]), []
    # CIDEr, truth if it is measured, and then those of evaluate.metrics.
    compared = list({name: None for seeds in results.values() for it in seeds.values() for name in it["per_image"]})
    for variant, by_seed in results.items():
        rows.append(row := {"variant": variant} | _over_seeds(list(by_seed.values())))
        if variant != baseline and (both := _by_seed(results, variant, baseline)):
            row |= _differences(both)
            if "at_length" in both[0][1]:
                row |= _at_same_length(both, scorer)
    markdown = _markdown(rows, baseline, compared) + "\n"
    for first, second in pairs:
        if both := _by_seed(results, first, second):
            rows.append(row := {"variant": f"{first} over {second}", "seeds": len(both)} | _differences(both))
            gains = {name: gain for name in compared if (gain := _difference(row, name))}
            markdown += "".join(f"{label(name)} of {row['variant']}: {gain}.\n\n" for name, gain in gains.items())
    return markdown, rows


def as_csv(rows: Sequence[Row]) -> str:
    rounded = [{key: round(it, 6) if isinstance(it, float) else it for key, it in row.items()} for row in rows]
    return escape.as_csv(rounded, list(dict.fromkeys(key for row in rows for key in row)))


def curve_rows(results: Results) -> list[Row]:
    """One for each epoch of each trial. A shared warm-up counts towards the time of each trial that began with it."""
    return [
        {"variant": variant, "seed": seed, **epoch, "seconds_so_far": so_far}
        for variant, by_seed in results.items()
        for seed, result in by_seed.items()
        for epoch, so_far in zip(result["epochs"], accumulate(it["seconds"] for it in result["epochs"]), strict=True)
    ]


def draw_curves(rows: list[Row], file: Path) -> None:
    """A line is the mean over seeds, and its band runs from their lowest to their highest."""
    figure, lines = Figure(figsize=(13, 7.5), layout="constrained"), {}
    variants = list(dict.fromkeys(row["variant"] for row in rows))
    for axes, ((x, x_label), y, title) in zip(figure.subplots(2, 3).flat, PANELS, strict=True):
        axes.set(xlabel=x_label, title=title)
        axes.grid(alpha=0.3)
        for number, variant in enumerate(variants):
            own = [row for row in rows if row["variant"] == variant and y in row]
            if not own:
                continue
            seeds = len({row["seed"] for row in own})
            xs, ys = (np.reshape([row[key] for row in own], (seeds, -1)) for key in (x, y))
            colour, dashes = colormaps["tab10"](number % 10), ("-", "--", ":")[number // 10 % 3]
            (lines[variant],) = axes.plot(xs.mean(0), ys.mean(0), color=colour, linestyle=dashes, marker=".")
            axes.fill_between(xs.mean(0), ys.min(0), ys.max(0), color=colour, alpha=0.12, linewidth=0)
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=4, frameon=False)
    with replacing(file) as temp:
        figure.savefig(temp, format="png", dpi=130)


def cut_to_length(paragraph: str, model: str) -> list[str]:
    """The opening sentences of `paragraph` whose length, in the scorer's words, comes nearest to that of `model`."""
    sentences = split_sentences(paragraph)
    if len(sentences) > 1 and ends_mid_sentence(paragraph):
        sentences.pop()
    lengths = np.cumsum([len(tokenize(sentence)) for sentence in sentences])
    return sentences[: 1 + np.abs(lengths - len(tokenize(model))).argmin()] if sentences else []


def paired_over_seeds(name: str, differences: np.ndarray) -> Row:
    """The mean of differences [seeds, photos], with a 95% interval that allows for the luck of both.

    Each has its own t interval, and the two are added in quadrature. A bootstrap of three seeds would be too narrow.
    """
    means = [it for it in (differences.mean(0), differences.mean(1)) if len(it) > 1]
    margin = float(np.linalg.norm([stats.t.ppf(0.975, len(it) - 1) * stats.sem(it) for it in means]))
    key, mean = f"{name}_difference", float(differences.mean())
    return {key: mean, f"{key}_low": mean - margin, f"{key}_high": mean + margin}


def _over_seeds(results: Sequence[Result]) -> Row:
    """The mean and standard deviation of each number that every seed has."""
    columns = {name: [it["scores"][name] for it in results] for name in results[0]["scores"]}
    for name in ("mean_words", "distinct_words", "repeats_sentence"):
        columns[name] = [it["style"][name] for it in results]
    for name in ("seconds", "cpu_seconds"):
        columns[name] = [sum(epoch[name] for epoch in it["epochs"]) for it in results]
    row: Row = {"seeds": len(results)}
    for name, values in columns.items():
        if None not in values:
            row |= {name: fmean(values), f"{name}_sd": stdev(values) if len(values) > 1 else None}
    return row | {"kept_epochs": " ".join(str(it["best_epoch"]) for it in results)}


def _by_seed(results: Results, first: str, second: str) -> list[tuple[Result, Result]]:
    others = results.get(second, {})
    return [(result, others[seed]) for seed, result in results.get(first, {}).items() if seed in others]


def _differences(both: Sequence[tuple[Result, Result]]) -> Row:
    scores, row = [(it["per_image"], other["per_image"]) for it, other in both], Row()
    for name in scores[0][0]:
        if all(name in it and name in other for it, other in scores):
            row |= paired_over_seeds(name, np.array([np.subtract(it[name], other[name]) for it, other in scores]))
    return row


def _at_same_length(both: Sequence[tuple[Result, Result]], scorer: Scorer) -> Row:
    """Each seed's variant against its baseline's longest paragraphs, cut to the variant's lengths."""
    openings = [list(map(cut_to_length, other["at_length"], it["paragraphs"])) for it, other in both]
    cut = np.array([scorer.score(list(map(" ".join, seed))).per_image["cider"] for seed in openings])
    row = {"same_length_cider": float(cut.mean())}
    row |= paired_over_seeds("same_length", [it["per_image"]["cider"] for it, _ in both] - cut)
    if all("at_length_support" in other and "truth" in it["per_image"] for it, other in both):
        supports = (other["at_length_support"] for _, other in both)
        cut = np.array([list(map(_truth_of_opening, *seed)) for seed in zip(openings, supports, strict=True)])
        row |= paired_over_seeds("same_length_truth", [it["per_image"]["truth"] for it, _ in both] - cut)
    return row


def _truth_of_opening(opening: list[str], support: Mapping[str, float]) -> float:
    return 100 * fmean([support[sentence] for sentence in opening] or [0])


def _markdown(rows: Sequence[Row], baseline: str, compared: Sequence[str]) -> str:
    def plain(key: str, spec: str) -> list[str]:
        return [format(row[key], spec) if key in row else "" for row in rows]

    columns = {"Variant": plain("variant", ""), "Seeds": plain("seeds", "")}
    columns |= {label(name): [_spread(row, name) for row in rows] for name in (*PRINTED_SCORES, *compared)}
    columns |= {f"{label(name)} over {baseline}": [_difference(row, name) for row in rows] for name in compared}
    columns |= {
        f"{baseline} at this length": plain("same_length_cider", ".1f"),
        "CIDEr over that": [_difference(row, "same_length") for row in rows],
        "Truth over that": [_difference(row, "same_length_truth") for row in rows],
        "Wrong-photo CIDEr": plain("wrong_image_cider", ".1f"),
        "Words": plain("mean_words", ".0f"),
        "Distinct words": plain("distinct_words", ".0f"),
        "Epochs kept": plain("kept_epochs", ""),
        "Training, s": plain("seconds", ".0f"),
    }
    filled = [[heading, "---", *cells] for heading, cells in columns.items() if any(cells)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in filled]
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*padded, strict=True))


def _spread(row: Row, name: str) -> str:
    return " ± ".join(format_score(name, row[key]) for key in (name, f"{name}_sd") if row.get(key) is not None)


def _difference(row: Row, name: str) -> str:
    key = f"{name}_difference"
    return format_score(name, row[key], (row[f"{key}_low"], row[f"{key}_high"]), "+") if key in row else ""
