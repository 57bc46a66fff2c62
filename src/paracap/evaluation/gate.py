"""Decide whether a challenger should take the champion's place. Both are scored as bundles, on the same photos."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

from paracap.core.items import Item
from paracap.core.settings.schema import GateSettings
from paracap.encoders.cache import FeatureCache
from paracap.evaluation.bundle import EvalResult, caption_items
from paracap.evaluation.significance import CONTROL_METRIC, lead
from paracap.inference.captioner import Captioner
from paracap.metrics.base import Difference, Stats
from paracap.metrics.names import format_score, label
from paracap.metrics.scorer import Scorer
from paracap.metrics.style import describe

# The chance that a first challenger which is no better passes. The k-th has 1/k of it, so thirty have 5% between them.
FIRST_ERROR_RATE = 0.0125
TIMED_PHOTOS = 5
SECONDS_ALWAYS_ALLOWED = 0.1  # A ratio of two very short times is mostly noise.
FLAWS = {"repeats_sentence": "repeat a sentence", "ends_mid_sentence": "end in mid-sentence"}


@dataclass(frozen=True)
class Verdict:
    result: Literal["passed", "refused", "too-few-photos", "not-comparable"]
    reason: str
    metrics: dict[str, float] = field(default_factory=dict)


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
) -> Verdict:
    """Neither was trained or tuned on `items`. `added` are those that the champion's data did not have at all."""
    scorer = Scorer(items, [CONTROL_METRIC, settings.metric], cache.photo_folder, "gate.metric")
    # They take turns, so that other work on the machine slows both alike.
    turns = [[_seconds(bundle, item, cache) for bundle in (champion, challenger)] for item in items[:TIMED_PHOTOS]]
    old, new = (EvalResult.of(caption_items(bundle, items, cache), scorer) for bundle in (champion, challenger))
    verdict = decide(old, new, list(map(median, zip(*turns, strict=True))), items, settings, attempt)
    rows = [row for row, item in enumerate(items) if item in added]
    verdict.metrics["added.photos"] = len(rows)
    if len(set(groups := [items[row].group for row in rows])) > 1:
        whole = (it.scores[settings.metric] for it in (old, new))
        before, after = (stats._replace(counts=stats.counts[rows]) for stats in whole)
        verdict.metrics.update(_gain(settings.metric, before, after, lead(after, before, groups), "added."))
    return verdict


def decide(
    old: EvalResult, new: EvalResult, seconds: list[float], items: Sequence[Item], settings: GateSettings, attempt: int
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

    people, *styles = map(describe, ([item.references[0] for item in items], old.paragraphs, new.paragraphs))
    gaps = [lead(it.scores[CONTROL_METRIC], it.wrong_image[CONTROL_METRIC], groups) for it in (old, new)]
    for role, style, gap, took in zip(("champion", "challenger"), styles, gaps, seconds, strict=True):
        metrics |= {f"{role}.{flaw}": style[flaw] for flaw in FLAWS}
        metrics |= {f"{role}.wrong_image_gap": gap.value, f"{role}.seconds": took}
    objections = list(_objections(metrics, people, gaps[1], settings))
    metrics |= {"photos": len(items), "attempt": attempt}
    return Verdict("passed" if is_enough and not objections else "refused", " ".join([summary, *objections]), metrics)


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


def _seconds(bundle: Captioner, item: Item, cache: FeatureCache) -> float:
    imported = None if bundle.encoder.info.takes_photos else next(cache.batches(bundle.encoder, [item]))
    started = time.perf_counter()
    if imported is None:
        bundle.caption(cache.photo_folder / item.photo.image)
    else:
        bundle.describe(imported)
    return time.perf_counter() - started
