"""A sweep's training curves: the CRL paper's Figure 4, and beside it length and time, which that figure hides."""

from itertools import accumulate
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from paracap.core.files import replacing
from paracap.reporting.sweep_table import Results, Row

STEPS, SECONDS = ("step", "Training steps"), ("seconds_so_far", "Seconds of training")
PANELS = (
    (STEPS, "val_bleu_3", "BLEU-3 on val"),
    (STEPS, "val_bleu_4", "BLEU-4 on val"),
    (STEPS, "val_cider", "CIDEr on val"),
    (STEPS, "reward", "Mean reward of the training samples"),
    (STEPS, "val_words", "Words a paragraph on val"),
    (SECONDS, "val_cider", "CIDEr on val"),
)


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
    with replacing(file) as draft:
        figure.savefig(draft, format="png", dpi=130)
