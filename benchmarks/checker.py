"""Calibrate a checker on some photos, and score it on others, through the graphs that ship.

    python benchmarks/checker.py Salesforce/blip-vqa-base [--photos 100]

It rewrites the model's calibration, and prints figures with 95% intervals from resampling photos. Every encoding and
score is kept in the user's cache, so a second run is quick.
"""

import argparse
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from harness import data_folder
from numpy.typing import NDArray
from platformdirs import user_cache_path
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import binomtest, mannwhitneyu
from statements import Pair, altered, is_kept_aside, paragraphs, sugarcrepe, vl_checklist

from paracap.core.files import read_json, write_json, write_text
from paracap.encoders.cache import cached
from paracap.encoders.hub import short_name
from paracap.evaluation.verifying import DOUBTFUL
from paracap.export.checker import CALIBRATIONS, checker_folder
from paracap.inference.checker import Calibration, Checker
from paracap.inference.encoder import Arrays
from paracap.text.sentences import split_sentences

FIT_PHOTOS, ALTERED_A_PHOTO, RESAMPLES = 40, 3, 1000
Floats = NDArray[np.float64]


class Scores:
    """A checker's scores before calibration, each computed once."""

    def __init__(self, checker: Checker) -> None:
        self.checker = checker
        self.folder = user_cache_path("paracap") / "checker-benchmark" / checker.info.files_digest[:16]

    def encode(self, photo: Path) -> Arrays:
        (arrays,) = cached(
            [(self.folder / f"{photo.stem}.safetensors", photo)], self.checker.read, self.checker.encode, 1
        )
        return arrays

    def __call__(self, photo: Path, texts: Sequence[str]) -> Floats:
        file = self.folder / f"{photo.stem}.json"
        known = read_json(file) if file.exists() else {}
        if new := sorted(set(texts) - set(known)):
            known.update(zip(new, self.checker.scores(self.encode(photo), new).tolist(), strict=True))
            write_json(file, known)
        return np.array([known[text] for text in texts])

    def of_pairs(self, pairs: Sequence[Pair]) -> Floats:
        """[pairs, 2], the true one first."""
        for photo in dict.fromkeys(pair.photo for pair in pairs):  # Together is faster.
            self(photo, [text for pair in pairs if pair.photo == photo for text in (pair.true, pair.false)])
        return np.array([self(pair.photo, [pair.true, pair.false]) for pair in pairs])


def calibrate(scores: Scores, sources: Sequence[Sequence[Pair]]) -> Calibration:
    """Each source weighs the same, so that VL-CheckList's many easy pairs do not decide it."""
    scored = [scores.of_pairs(pairs) for pairs in sources]
    fit = minimize(lambda w: sum(np.logaddexp(0, (w[0] * it + w[1]) * [-1, 1]).mean() for it in scored), [1, 0])
    slope, intercept = fit.x.round(3).tolist()
    return Calibration(slope=slope, intercept=intercept)


def with_interval(figure: Callable[[Floats], float], rows: Floats, photos: Sequence[Path]) -> str:
    groups = [rows[[it == photo for it in photos]] for photo in dict.fromkeys(photos)]
    draws = np.random.default_rng(0).integers(len(groups), size=(RESAMPLES, len(groups)))
    low, high = np.quantile([figure(np.concatenate([groups[it] for it in draw])) for draw in draws], [0.025, 0.975])
    return f"{figure(rows):.3f} ({low:.3f} to {high:.3f})"


def prefers_true(support: Floats) -> float:
    return float(np.mean(support[:, 0] > support[:, 1]))


def auc(support: Floats) -> float:
    return float(mannwhitneyu(*support.T, method="asymptotic").statistic / len(support) ** 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--photos", type=int, default=100, help="How many of Stanford's to score it on.")
    arguments, data = parser.parse_args(), data_folder()
    scores = Scores(Checker(checker_folder(arguments.model)))
    checklist, written = vl_checklist(data), paragraphs(data)
    shuffled = sorted(checklist, key=lambda photo: hashlib.md5(photo.name.encode()).digest())
    to_fit = [photo for photo in shuffled if not is_kept_aside(photo)][:FIT_PHOTOS]
    aside = [photo for photo in shuffled if is_kept_aside(photo)][: arguments.photos]

    def pairs_of(photos: list[Path]) -> list[list[Pair]]:
        return [
            [pair for photo in photos for pair in checklist[photo]],
            [pair for photo in photos for pair in altered(photo, written[photo])[:ALTERED_A_PHOTO]],
        ]

    calibration = calibrate(scores, pairs_of(to_fit))
    write_text(
        CALIBRATIONS / f"{Path(short_name(arguments.model)).name}.json", json.dumps(calibration.model_dump()) + "\n"
    )
    print(f"Slope {calibration.slope}, intercept {calibration.intercept}", flush=True)

    def support(raw: Floats) -> Floats:
        return expit(calibration.slope * raw + calibration.intercept)

    def swap_rows(photos: list[Path]) -> Floats:
        """[photos, 2]: the support of each one's own paragraph, and of the next one's."""
        texts = [split_sentences(written[photo]) for photo in photos]
        both = zip(photos, texts, [*texts[1:], texts[0]], strict=True)
        return np.array([[support(scores(photo, it)).mean() for it in sentences] for photo, *sentences in both])

    asks = scores.checker.info.kind == "questions"  # `paracap verify` uses that one.
    if asks:
        own, swapped = swap_rows(to_fit).T
        midway = (own.mean() * swapped.std() + swapped.mean() * own.std()) / (own.std() + swapped.std())
        print(
            f"As many deviations from true rows as from swapped ones: {midway:.2f}. DOUBTFUL is {DOUBTFUL}", flush=True
        )

    for pairs in [*pairs_of(aside), sugarcrepe(data)]:
        rows, photos = support(scores.of_pairs(pairs)), [pair.photo for pair in pairs]
        print(f"{pairs[0].source}, {len(pairs)} pairs on {len(set(photos))} photos")
        print(f"  prefers the true one: {with_interval(prefers_true, rows, photos)}")
        print(f"  AUC: {with_interval(auc, rows, photos)}")
        print(f"  mean support of the true and of the false: {rows.mean(axis=0).round(2)}", flush=True)
    if asks:
        alarms, found = (swap_rows(aside) < DOUBTFUL).sum(axis=0)
        for label, count in (("Swapped rows found", found), ("False alarms", alarms)):
            low, high = binomtest(count, len(aside)).proportion_ci(method="wilson")
            print(f"{label}: {count} of {len(aside)} ({low:.3f} to {high:.3f})")


if __name__ == "__main__":
    main()
