"""Settle the decoding settings that were left to the data. Two candidates each leave little room for luck."""

import functools
from collections.abc import Sequence
from pathlib import Path

from paracap.data.dataset import Photo, training_texts
from paracap.evaluation.bundle import evaluate_bundle
from paracap.export.phrases import count_phrases
from paracap.export.usual_length import median_tokens, mostly_end_in_stops, usual_words
from paracap.features.cache import FeatureCache
from paracap.features.store import Store
from paracap.progress import note
from paracap.runtime.captioner import Captioner
from paracap.runtime.encoder import Regions
from paracap.runtime.manifest import PHRASES, write_manifest
from paracap.runtime.phrases import Phrases
from paracap.settings.schema import DecodeSettings

# In points of CIDEr. Consensus slows the search and can make it stutter, which is too dear for a gain that is luck.
LEAST_CONSENSUS_GAIN = 1.0


def settle_decoding(
    folder: Path, photos: Sequence[Photo], unpaired: Sequence[str], store: Store | Regions, cache: FeatureCache
) -> None:
    bundle, texts = Captioner(folder), training_texts(photos)
    tuning = [photo for photo in photos if photo.is_for_tuning]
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
        bundle.phrases = Phrases(table, bundle.marks)
        decode, before, after = better(LEAST_CONSENSUS_GAIN, consensus=asked.consensus)
        if decode.consensus:
            table.save(folder / PHRASES)
        verdict = "will" if decode.consensus else "will not"
        note(f"Paragraphs {verdict} lean to common phrases. Val CIDEr: {after:.1f} with, {before:.1f} without.")
    elif asked.consensus:
        note("Paragraphs will not lean to common phrases: too few unrelated training texts share any.")
    write_manifest(folder, bundle.manifest.policy, bundle.manifest.encoder, decode)
