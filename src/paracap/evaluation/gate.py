"""Decide whether a challenger should take the champion's place. Both are scored as bundles, on the same photos."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median
from typing import Literal

from paracap.core.items import Item
from paracap.core.settings.schema import GateSettings
from paracap.encoders.cache import FeatureCache
from paracap.evaluation.bundle import Evaluation, evaluate_bundle
from paracap.evaluation.significance import METRIC, error_rate, is_better, lead
from paracap.inference.captioner import Captioner
from paracap.metrics.scores import Difference, Scores
from paracap.metrics.style import describe

TIMED_PHOTOS = 5
# A ratio of two very short times is mostly noise.
SECONDS_ALWAYS_ALLOWED = 0.1
FLAWS = {"repeats_sentence": "repeat a sentence", "ends_mid_sentence": "end in mid-sentence"}

Result = Literal["passed", "refused", "too-few-photos", "not-comparable"]


@dataclass(frozen=True)
class Verdict:
    result: Result
    reason: str
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Showing:
    """What one model did on the photos."""

    evaluation: Evaluation
    seconds: float  # From a photo's file to its paragraph.


def judge(
    champion: Captioner,
    challenger: Captioner,
    photos: Sequence[Item],
    added: Collection[Item],
    cache: FeatureCache,
    settings: GateSettings,
    attempt: int,
) -> Verdict:
    """Neither was trained or tuned on `photos`. `added` are those that the champion's data did not have at all."""
    old, new = (
        Showing(evaluate_bundle(bundle, photos, cache, metrics=[METRIC]), seconds)
        for bundle, seconds in zip((champion, challenger), _time([champion, challenger], photos, cache), strict=True)
    )
    verdict = decide(old, new, photos, settings, attempt)
    rows = [row for row, photo in enumerate(photos) if photo in added]
    apart: dict[str, float] = {"added.photos": len(rows)}
    if len(set(groups := [photos[row].group for row in rows])) > 1:
        before, after = (it.evaluation.scores.of_images(rows) for it in (old, new))
        figures = _figures(before, after, lead(after, before, groups))
        apart |= {f"added.{key}": value for key, value in figures.items()}
    return replace(verdict, figures=verdict.figures | apart)


def too_few(photos: Sequence[Item], settings: GateSettings) -> Verdict | None:
    if len(photos) < settings.min_photos:
        cause = (
            f"Only {len(photos)} photos trained and tuned neither model, and gate.min_photos is {settings.min_photos}."
        )
    elif len({item.group for item in photos}) < 2:
        cause = "The photos that trained and tuned neither model are all of one group."
    else:
        return None
    fix = "Add photos for the test split, or compare the two yourself and use `paracap promote`."
    return Verdict("too-few-photos", f"{cause} {fix}", {"photos": len(photos)})


def decide(
    champion: Showing, challenger: Showing, photos: Sequence[Item], settings: GateSettings, attempt: int
) -> Verdict:
    old, new = champion.evaluation.scores, challenger.evaluation.scores
    references, groups = [item.references[0] for item in photos], [item.group for item in photos]
    gain = lead(new, old, groups, error_rate(attempt))
    figures = {"photos": len(photos), "attempt": attempt} | _figures(old, new, gain)
    is_enough = is_better(gain, settings.margin)
    if is_better(gain):
        standing = "better"
    elif is_enough:
        standing = f"within the margin of {settings.margin:g}"
    else:
        standing = "worse" if gain.interval[1] < 0 else "not shown to be better"
    reasons = [f"On {len(references):,} photos it is {standing}: CIDEr {_with_interval(gain)}."]
    for measured, objections in (
        _flaws(champion, challenger, references, settings),
        _wrong_image(champion, challenger, groups, settings),
        _latency(champion, challenger, settings),
    ):
        figures |= measured
        reasons += objections
    return Verdict("passed" if is_enough and len(reasons) == 1 else "refused", " ".join(reasons), figures)


# Each guard gives its figures and its objections.
Guarded = tuple[dict[str, float], list[str]]


def _flaws(champion: Showing, challenger: Showing, references: Sequence[str], settings: GateSettings) -> Guarded:
    old, new, people = map(describe, (champion.evaluation.paragraphs, challenger.evaluation.paragraphs, references))
    figures: dict[str, float] = {}
    objections = []
    for flaw, words in FLAWS.items():
        figures |= {f"champion.{flaw}": old[flaw], f"challenger.{flaw}": new[flaw]}
        # The allowance is over people's texts. Over the champion's, each promotion could be a little worse again.
        limit = max(people[flaw] + settings.max_flawed_share, old[flaw])
        if new[flaw] > limit:
            objections.append(f"{new[flaw]:.0%} of its paragraphs {words}, and the limit is {limit:.0%}.")
    return figures, objections


def _wrong_image(champion: Showing, challenger: Showing, groups: Sequence[str], settings: GateSettings) -> Guarded:
    old, new = (lead(it.evaluation.scores, it.evaluation.wrong_image, groups) for it in (champion, challenger))
    figures = {"champion.wrong_image_gap": old.value, "challenger.wrong_image_gap": new.value}
    if not is_better(new):
        return figures, [f"It is not shown to look at the photo: it leads the wrong one by {_with_interval(new)}."]
    if new.value < settings.min_gap_share * old.value:
        return figures, [f"It leads the wrong photo by {new.value:.1f}, where the champion leads by {old.value:.1f}."]
    return figures, []


def _latency(champion: Showing, challenger: Showing, settings: GateSettings) -> Guarded:
    figures = {"champion.seconds": champion.seconds, "challenger.seconds": challenger.seconds}
    limit = max(settings.max_slowdown * champion.seconds, champion.seconds + SECONDS_ALWAYS_ALLOWED)
    too_slow = f"It takes {challenger.seconds:.2f} s a photo, and the limit is {limit:.2f} s."
    return figures, [too_slow] if challenger.seconds > limit else []


def _time(bundles: Sequence[Captioner], photos: Sequence[Item], cache: FeatureCache) -> list[float]:
    """Each one's median over a few photos. They take turns, so that other work on the machine slows both alike."""

    def seconds(bundle: Captioner, item: Item) -> float:
        work: Callable[[], object] = partial(bundle.caption, cache.photo_folder / item.photo.image)
        if bundle.encoder.info.kind == "absent":
            work = partial(bundle.describe, next(cache.batches(bundle.encoder, [item])))
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    turns = [[seconds(bundle, item) for bundle in bundles] for item in photos[:TIMED_PHOTOS]]
    return [median(times) for times in zip(*turns, strict=True)]


def _figures(champion: Scores, challenger: Scores, gain: Difference) -> dict[str, float]:
    return {
        f"champion.{METRIC}": champion.overall[METRIC] or 0.0,
        f"challenger.{METRIC}": challenger.overall[METRIC] or 0.0,
        "gain": gain.value,
        "gain_low": gain.interval[0],
        "gain_high": gain.interval[1],
    }


def _with_interval(difference: Difference) -> str:
    return f"{difference.value:+.1f} ({difference.interval[0]:+.1f} to {difference.interval[1]:+.1f})"
