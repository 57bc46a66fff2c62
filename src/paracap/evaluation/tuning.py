"""Settle the decoding settings that were left to the data. Each has two candidates, which leaves little room for luck.

A policy left alone stops early, because each further sentence is a further risk. Where people's texts are of a like
length, writing to that length scores far better. Where it follows the photo, forcing it only adds false sentences.
"""

import functools
from collections.abc import Sequence
from pathlib import Path
from statistics import median_low

import numpy as np

from paracap.core.items import Item
from paracap.core.progress import note
from paracap.core.settings.schema import DecodeSettings
from paracap.data.dataset import training_texts
from paracap.encoders.cache import FeatureCache
from paracap.encoders.store import Store
from paracap.evaluation.bundle import caption_items
from paracap.evaluation.phrases import count_phrases
from paracap.inference.captioner import Captioner
from paracap.inference.manifest import PHRASES, update_manifest
from paracap.metrics.base import NO_MODELS, Models, Stats
from paracap.metrics.kernels import CIDER_SIGMA
from paracap.metrics.names import format_score, label
from paracap.metrics.scorer import Scorer
from paracap.text.sentences import mostly_end_in_stops
from paracap.text.words import split_words

# One point of a score that is times 100. Consensus slows the search and can make it stutter: too dear for a lucky gain.
LEAST_CONSENSUS_GAIN = 0.01
# A checked paragraph takes seconds, and each candidate costs a pass over these photos.
MOST_CHECKED_PHOTOS = 64


def tune_decoding(
    folder: Path,
    items: Sequence[Item],
    unpaired: Sequence[str],
    store: Store,
    cache: FeatureCache,
    monitor: str,
    models: Models = NO_MODELS,
) -> None:
    bundle, texts = Captioner(folder), training_texts(items)
    scored = [item for item in items if item.is_for_tuning]
    if bundle.checker:  # By digest, which is a fair sample, and changes little as the data grows.
        scored = sorted(scored, key=lambda item: item.photo.digest)[:MOST_CHECKED_PHOTOS]
    scorer = Scorer(scored, [monitor], cache.photo_folder, "train.monitor", models=models)
    asked = bundle.manifest.decode
    whole = mostly_end_in_stops(texts) if asked.whole_sentences is None else asked.whole_sentences
    plain = {"min_tokens": asked.min_tokens or 0, "length": asked.length or 0, "consensus": 0.0}
    decode = asked.model_copy(update=plain | {"whole_sentences": whole})

    @functools.cache
    def score(candidate: DecodeSettings) -> Stats:
        return scorer.stats(monitor, scorer.items, caption_items(bundle, scorer.items, cache, candidate))

    def better(effect: str, margin: float = 0.0, **change: float) -> DecodeSettings:
        """The settings so far, with the change if that scores higher."""
        changed = decode.model_copy(update=change)
        before, after = score(decode).overall, score(changed).overall
        is_better = after > before + margin * score(decode).scale
        tried = f"{format_score(monitor, after)} with, {format_score(monitor, before)} without"
        note(f"Tried {effect}, and {'kept' if is_better else 'dropped'} it. Val {label(monitor)}: {tried}.")
        return changed if is_better else decode

    if asked.min_tokens is None and not asked.length:
        median = median_low(len(bundle.vocabulary.encode(text)) for text in texts)
        if median < decode.max_tokens:
            decode = better(f"a length of at least {median} tokens", min_tokens=median)
    if asked.length is None and not asked.min_tokens and (usual := usual_words(texts)) < decode.max_tokens:
        decode = better(f"aiming at the usual {usual} words", length=usual, min_tokens=0)
    if asked.consensus and (table := count_phrases(bundle.vocabulary, items, unpaired, store)):
        table.save(folder / PHRASES)
        update_manifest(folder, decode)
        bundle = Captioner(folder)
        decode = better("consensus (common phrases)", LEAST_CONSENSUS_GAIN, consensus=asked.consensus)
        if not decode.consensus:
            (folder / PHRASES).unlink()
    elif asked.consensus:
        note("Consensus is off: too few unrelated training texts share any phrase.")
    update_manifest(folder, decode)


def usual_words(texts: Sequence[str]) -> int:
    """The length that most texts are near. Where some are short and some long, the median may suit neither."""
    texts_of = np.bincount([sum(word[0].isalnum() for word in split_words(text)) for text in texts], minlength=2)
    lengths, present = np.arange(1, len(texts_of)), np.flatnonzero(texts_of)
    nearness = np.exp(-0.5 * ((lengths[:, None] - present) / CIDER_SIGMA) ** 2)
    return int(lengths[(nearness @ texts_of[present]).argmax()])
