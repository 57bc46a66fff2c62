"""MERGED: How long the training texts are, and how they end.

A policy left alone stops early, because each further sentence is a further risk. Where people's texts are of a like
length, writing to that length scores far better. Where it follows the photo, forcing it only adds false sentences.

Settle the decoding settings that were left to the data. Two candidates each leave little room for luck.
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
from paracap.evaluation.bundle import evaluate_bundle
from paracap.evaluation.phrases import count_phrases
from paracap.inference.captioner import Captioner
from paracap.inference.consensus import Phrases
from paracap.inference.encoder import Regions
from paracap.inference.manifest import PHRASES, write_manifest
from paracap.text.vocabulary import Vocabulary
from paracap.text.words import SENTENCE_ENDS, split_words

# In words. It is the sigma of CIDEr-D's length penalty.
NEAR = 6


def median_tokens(texts: Sequence[str], vocabulary: Vocabulary) -> int:
    return median_low(len(vocabulary.encode(text)) for text in texts)


def usual_words(texts: Sequence[str]) -> int:
    """The length that most texts are near. Where some are short and some long, the median may suit neither."""
    texts_of = np.bincount([sum(word[0].isalnum() for word in split_words(text)) for text in texts], minlength=2)
    lengths, present = np.arange(1, len(texts_of)), np.flatnonzero(texts_of)
    return int(lengths[(np.exp(-0.5 * ((lengths[:, None] - present) / NEAR) ** 2) @ texts_of[present]).argmax()])


def mostly_end_in_stops(texts: Sequence[str]) -> bool:
    """Product titles and tags do not, and a policy that has never seen a stop must not be made to wait for one."""
    return 2 * sum(not SENTENCE_ENDS.isdisjoint(split_words(text)[-2:]) for text in texts) > len(texts)


# In points of CIDEr. Consensus slows the search and can make it stutter, which is too dear for a gain that is luck.
LEAST_CONSENSUS_GAIN = 1.0


def settle_decoding(
    folder: Path, photos: Sequence[Item], unpaired: Sequence[str], store: Store | Regions, cache: FeatureCache
) -> None:
    bundle, texts = Captioner(folder), training_texts(photos)
    tuning = [item for item in photos if item.is_for_tuning]
    asked = bundle.manifest.decode
    whole = mostly_end_in_stops(texts) if asked.whole_sentences is None else asked.whole_sentences
    plain = {"min_tokens": asked.min_tokens or 0, "length": asked.length or 0, "consensus": 0.0}
    decode = asked.model_copy(update=plain | {"whole_sentences": whole})

    @functools.cache
    def cider(candidate: DecodeSettings) -> float:
        result = evaluate_bundle(bundle, tuning, cache, candidate, ["cider"])
        return result.scores.overall["cider"] or 0.0

    def better(margin: float = 0.0, **change: float) -> tuple[DecodeSettings, float, float]:
        """The settings so far, with the change if that scores higher; and the scores without it and with it."""
        changed = decode.model_copy(update=change)
        return changed if cider(changed) > cider(decode) + margin else decode, cider(decode), cider(changed)

    if asked.min_tokens is None and not asked.length:
        median = median_tokens(texts, bundle.vocabulary)
        if median < decode.max_tokens:
            decode, before, after = better(min_tokens=median)
            tried = f"{before:.1f} at 0, {after:.1f} at {median}"
            note(f"Paragraphs will have at least {decode.min_tokens} tokens. Val CIDEr: {tried}.")
    if asked.length is None and (usual := usual_words(texts)) < decode.max_tokens:
        decode, before, after = better(length=usual, min_tokens=0)
        verdict = "will" if decode.length else "will not"
        note(f"Paragraphs {verdict} aim at the usual {usual} words. Val CIDEr: {after:.1f} with, {before:.1f} without.")
    if asked.consensus and (table := count_phrases(bundle.vocabulary, photos, unpaired, store)):
        bundle.phrases = Phrases(table, bundle.punctuation)
        decode, before, after = better(LEAST_CONSENSUS_GAIN, consensus=asked.consensus)
        if decode.consensus:
            table.save(folder / PHRASES)
        verdict = "will" if decode.consensus else "will not"
        note(f"Paragraphs {verdict} lean to common phrases. Val CIDEr: {after:.1f} with, {before:.1f} without.")
    elif asked.consensus:
        note("Paragraphs will not lean to common phrases: too few unrelated training texts share any.")
    write_manifest(folder, bundle.manifest.policy, bundle.manifest.encoder, decode)
