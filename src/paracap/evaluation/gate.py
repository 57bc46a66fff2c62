"""Decide whether a model may become champion: against the champion, or if there is none, against the wrong photo."""

import math
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from paracap.core.items import Item
from paracap.core.settings.schema import GateSettings
from paracap.encoders.cache import FeatureCache
from paracap.evaluation.bundle import EvalResult, caption_items, misplace
from paracap.inference.captioner import Captioner
from paracap.inference.inputs import Encoded
from paracap.metrics.base import Difference, Models, SentenceChecker, Stats
from paracap.metrics.facts import FieldChecker
from paracap.metrics.names import TRUTH_METRICS, format_score, label
from paracap.metrics.scorer import Scorer
from paracap.metrics.style import describe

# The chance that a first challenger which is no better passes. The k-th has 1/k of it, so thirty have 5% between them.
FIRST_ERROR_RATE = 0.0125
TIMED_PHOTOS = 5
SECONDS_ALWAYS_ALLOWED = 0.1  # A ratio of two very short times is mostly noise.
FLAWS = {"repeats_sentence": "repeat a sentence", "ends_mid_sentence": "end in mid-sentence"}

TRUTH_ERROR_RATE = 0.05  # The chance that an equally true challenger is called less true.
LEAST_CIDER_SHARE = 0.8  # Of the champion's, for a challenger that wins by truth.

# Whatever else is scored, this says whether a model looks at the photo. A metric of style alone never could.
CONTROL_METRIC = "cider"
SHUFFLES, MOST_PHOTOS, ROUNDING = 40, 400, 1e-6
# From each number of photos on, how many of the shuffles must be beaten. A handful of photos can prove nothing.
NEEDED = {0: 30, 20: 39}
MORE_FOR_EACH_REFUSAL = 2  # Each retraining is another chance for a blind model.


@dataclass(frozen=True)
class Verdict:
    result: Literal["passed", "refused", "too-few-photos", "not-comparable"]
    reason: str
    metrics: dict[str, float] = field(default_factory=dict)


class Truths(NamedTuple):
    """Each of TRUTH_METRICS, for both."""

    champion: Mapping[str, Stats]
    challenger: Mapping[str, Stats]


class TruthFinding(NamedTuple):
    is_as_true: bool
    is_far_truer: bool
    reason: str
    metrics: dict[str, float]


class Control(NamedTuple):
    photos: int
    score: float
    wrong_score: float  # The mean over the shuffles.
    beaten: int  # How many of the shuffles score less than the paragraphs on their own photos.
    needed: int

    @property
    def is_passed(self) -> bool:
        return self.beaten >= self.needed and self.score > self.wrong_score


def run_control(paragraphs: Sequence[str], items: Sequence[Item | Sequence[str]], refusals: int = 0) -> Control:
    """A permutation test. One shuffle, as in the reports, would pass half of all blind models."""
    random = np.random.default_rng(0)
    rows = random.permutation(len(paragraphs))[:MOST_PHOTOS]
    scorer, texts = Scorer([items[row] for row in rows], [CONTROL_METRIC]), [paragraphs[row] for row in rows]
    own = scorer.score(texts)[CONTROL_METRIC].overall
    wrong = np.array([scorer.score(misplace(texts, random))[CONTROL_METRIC].overall for _ in range(SHUFFLES)])
    needed = max(count for photos, count in NEEDED.items() if len(rows) >= photos) + MORE_FOR_EACH_REFUSAL * refusals
    return Control(len(rows), own, float(wrong.mean()), int(np.sum(own > wrong + ROUNDING)), min(needed, SHUFFLES))


def too_few(items: Sequence[Item], settings: GateSettings) -> Verdict | None:
    if (count := len(items)) < settings.min_photos:
        cause = f"Only {count} photos trained and tuned neither model, and gate.min_photos is {settings.min_photos}."
    elif len({item.group for item in items}) < 2:
        cause = "The photos that trained and tuned neither model are all of one group."
    else:
        return None
    hint = "Add photos for the test split, or compare the two yourself and use `paracap promote`."
    return Verdict("too-few-photos", f"{cause} {hint}", {"photos": count})


def compare(
    champion: Captioner,
    challenger: Captioner,
    items: Sequence[Item],
    added: Collection[Item],
    cache: FeatureCache,
    settings: GateSettings,
    attempt: int,
    checker: SentenceChecker | None = None,
) -> Verdict:
    """Neither was trained or tuned on `items`. `added` are those that the champion's data did not have at all."""
    if checker and challenger.facts:  # One table for both, so that they differ only in what they write.
        checker = FieldChecker(checker, challenger.facts)
    models = Models(checker)
    scorer = Scorer(items, [CONTROL_METRIC, settings.metric], cache.photo_folder, "gate.metric", models=models)
    # They take turns, so that other work on the machine slows both alike.
    turns = [[_seconds(bundle, item, cache) for bundle in (champion, challenger)] for item in items[:TIMED_PHOTOS]]
    old, new = (EvalResult.of(caption_items(bundle, items, cache), scorer) for bundle in (champion, challenger))
    truths = measure_truths(old.paragraphs, new.paragraphs, items, checker) if checker else None
    seconds = list(map(median, zip(*turns, strict=True)))
    if is_slow_by_choice := bool(slow_parts(challenger) - slow_parts(champion)):
        settings = settings.model_copy(update={"max_slowdown": math.inf})
    verdict = decide(old, new, seconds, items, settings, attempt, truths)
    if is_slow_by_choice and seconds[1] > seconds[0]:
        cost = f"It is a slower kind of model: {seconds[1]:.2f} s a photo, against {seconds[0]:.2f} s."
        verdict = replace(verdict, reason=f"{verdict.reason} {cost}")
    if checker and not truths:
        verdict = replace(verdict, reason=f"{verdict.reason} Truth was not measured: the checker reads English only.")
    rows = [row for row, item in enumerate(items) if item in added]
    verdict.metrics["added.photos"] = len(rows)
    if len(set(groups := [items[row].group for row in rows])) > 1:
        whole = (it.scores[settings.metric] for it in (old, new))
        before, after = (stats._replace(counts=stats.counts[rows]) for stats in whole)
        verdict.metrics.update(_gain(settings.metric, before, after, lead(after, before, groups), "added."))
    return verdict


def measure_truths(old: list[str], new: list[str], items: Sequence[Item], checker: SentenceChecker) -> Truths | None:
    """None if the references are not English."""
    scorer = Scorer(items, TRUTH_METRICS, models=Models(checker))
    if not scorer.is_english:
        return None
    return Truths(*({name: scorer.stats(name, items, texts) for name in TRUTH_METRICS} for texts in (old, new)))


def decide(
    old: EvalResult,
    new: EvalResult,
    seconds: list[float],
    items: Sequence[Item],
    settings: GateSettings,
    attempt: int,
    truths: Truths | None = None,
) -> Verdict:
    """`seconds` are each one's, from a photo's file to its paragraph. `new` is the `attempt`-th to challenge `old`."""
    name, groups = settings.metric, [item.group for item in items]
    gain = lead(new.scores[name], old.scores[name], groups, FIRST_ERROR_RATE / attempt)
    (low, high), metrics = gain.interval, _gain(name, old.scores[name], new.scores[name], gain)
    if is_enough := low > -settings.margin:
        standing = "better" if low > 0 else f"within the margin of {settings.margin:g}"
    else:
        standing = "worse" if high < 0 else "not shown to be better"
    summary = f"On {len(items):,} photos it is {standing}: {label(name)} {format_score(name, *gain, sign='+')}."
    if truths:
        # Whoever has named another metric has said what a challenger must win by.
        is_near = name == "cider" and new.scores[name].overall >= LEAST_CIDER_SHARE * old.scores[name].overall
        finding = weigh_truth(truths, groups, settings.truth_margin, attempt)
        if not is_enough and is_near and finding.is_far_truer:
            summary += " But it is far truer, which is enough."
        is_enough = finding.is_as_true and (is_enough or (is_near and finding.is_far_truer))
        summary, metrics = f"{summary} {finding.reason}", metrics | finding.metrics

    people, *styles = map(describe, ([item.references[0] for item in items], old.paragraphs, new.paragraphs))
    gaps = [lead(it.scores[CONTROL_METRIC], it.wrong_image[CONTROL_METRIC], groups) for it in (old, new)]
    for role, style, gap, took in zip(("champion", "challenger"), styles, gaps, seconds, strict=True):
        metrics |= {f"{role}.{flaw}": style[flaw] for flaw in FLAWS}
        metrics |= {f"{role}.wrong_image_gap": gap.value, f"{role}.seconds": took}
    objections = list(_objections(metrics, people, gaps[1], settings))
    metrics |= {"photos": len(items), "attempt": attempt}
    return Verdict("passed" if is_enough and not objections else "refused", " ".join([summary, *objections]), metrics)


def weigh_truth(truths: Truths, groups: Sequence[str] | None, margin: float, attempt: int) -> TruthFinding:
    """A challenger is as true unless it is shown to be less true, or a loss of `margin` cannot be ruled out.

    The first test alone would excuse a large loss on few photos, and the second alone a sure small one at each
    promotion. To be far truer it must gain `margin` at the level that the metric's own test has, so that an equal
    challenger has next to no second chance; and gain in true content too, so that it cannot win by saying little.
    """
    old, new = truths
    gain = lead(new["truth"], old["truth"], groups, TRUTH_ERROR_RATE)
    least = lead(new["truth"], old["truth"], groups, FIRST_ERROR_RATE / attempt).interval[0]
    says_more = lead(new["true_content"], old["true_content"], groups).interval[0] > 0
    (low, high), beside = gain.interval, {name: new[name].overall - old[name].overall for name in ("coverage", "words")}
    reason = f"Truth {format_score('truth', *gain, sign='+')}, coverage {beside['coverage']:+.1f}"
    reason += f", words {beside['words']:+.1f}."
    if high < 0:
        reason += " It is less true."
    elif low < -margin:
        reason += f" It may be less true by more than the margin of {margin:g}."
    metrics = {"truth_gain": gain.value, "truth_gain_low": low, "truth_gain_high": high}
    metrics |= {f"{role}.{name}": it.overall for role, own in truths._asdict().items() for name, it in own.items()}
    return TruthFinding(high >= 0 and low >= -margin, least > margin and says_more, reason, metrics)


def lead(ours: Stats, theirs: Stats, groups: Sequence[str] | None = None, error_rate: float = 0.025) -> Difference:
    """A paired t interval, each end of which is wrong with `error_rate`. A bootstrap cannot reach such thin tails.

    Photos of one group succeed or fail together, so the standard error is the jackknife's over groups.
    """
    labels = np.arange(len(ours.counts)) if groups is None else np.unique(groups, return_inverse=True)[1]

    def without_each_group(stats: Stats) -> np.ndarray:
        sums = np.column_stack([np.bincount(labels, column) for column in stats.counts.T])
        return stats.score(sums.sum(axis=0) - sums)

    gain, gains = ours.overall - theirs.overall, without_each_group(ours) - without_each_group(theirs)
    variance = (len(gains) - 1) * np.mean((gains - gain) ** 2)
    reach = float(stdtrit(len(gains) - 1, 1 - error_rate) * np.sqrt(variance))
    return Difference(gain, (gain - reach, gain + reach))


def _objections(
    metrics: dict[str, float], people: dict[str, float], gap: Difference, settings: GateSettings
) -> Iterator[str]:
    """What no gain excuses. `people` is the references' style, and `gap` the challenger's lead over the wrong photo."""
    for flaw, words in FLAWS.items():
        # The allowance is over people's texts. Over the champion's, each promotion could be a little worse again.
        limit = max(people[flaw] + settings.max_flawed_share, metrics[f"champion.{flaw}"])
        if (share := metrics[f"challenger.{flaw}"]) > limit:
            yield f"{share:.0%} of its paragraphs {words}, and the limit is {limit:.0%}."
    if not gap.interval[0] > 0:
        shown = format_score(CONTROL_METRIC, *gap, sign="+")
        yield f"It is not shown to look at the photo: it leads the wrong one by {shown}."
    elif gap.value < settings.min_gap_share * (old_gap := metrics["champion.wrong_image_gap"]):
        yield f"It leads the wrong photo by {gap.value:.1f}, where the champion leads by {old_gap:.1f}."
    old, new = metrics["champion.seconds"], metrics["challenger.seconds"]
    if new > (limit := max(settings.max_slowdown * old, old + SECONDS_ALWAYS_ALLOWED)):
        yield f"It takes {new:.2f} s a photo, and the limit is {limit:.2f} s."


def _gain(name: str, old: Stats, new: Stats, gain: Difference, prefix: str = "") -> dict[str, float]:
    keys = (f"champion.{name}", f"challenger.{name}", "gain", "gain_low", "gain_high")
    values = (old.overall, new.overall, gain.value, *gain.interval)
    return {prefix + key: value for key, value in zip(keys, values, strict=True)}


def slow_parts(bundle: Captioner) -> set[str]:
    """Each costs seconds a photo. Whoever takes one up has chosen that, and gate.max_slowdown is for accidents."""
    parts = {"checker": bundle.checker, "pretrained": bundle.manifest.policy == "pretrained"}
    return {name for name, has in parts.items() if has}


def _seconds(bundle: Captioner, item: Item, cache: FeatureCache) -> float:
    """For the main photo alone, so that a model is not thought slow for reading more of an item."""
    imported = None if bundle.encoder.info.takes_photos else next(cache.by_item(bundle.encoder, [item], 1))
    started = time.perf_counter()
    if imported is None:
        bundle.caption(cache.photo_folder / item.photo.image)
    else:
        bundle.describe([Encoded(imported)])
    return time.perf_counter() - started
