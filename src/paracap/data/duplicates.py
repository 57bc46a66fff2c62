"""Find near-duplicate photos and texts without comparing all pairs (Charikar, 2002, section 5).

Rows are sorted by several locality-sensitive keys, under which close rows tend to begin alike, and each is compared
only with the next few. Unlike hash buckets, that bounds the work even when most of the rows look alike.
"""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from paracap.data.crops import SIDE, Hashes, find_crops
from paracap.text.words import is_unspaced, split_words

Rows = NDArray[np.intp]
Pairs = NDArray[np.intp]  # [pairs, 2]

WINDOW, PHOTO_SORTS, TEXT_SORTS, HASHES_A_SORT = 8, 32, 24, 4

HASH_BYTES, GRID = 32, 4
# Two ways to be a copy: the most bits of the hash that may differ, and the most that Y, Cb and Cr may in any cell.
TOLERANCES = (
    (24, (24, 5, 5)),  # A third of the size at JPEG quality 50 changes up to 14 bits. Unrelated photos differ in 128.
    (10, (24, 32, 32)),  # Many programs drop the colour profile, which shifts the colours and leaves the outlines.
)
# A copy that keeps this much must match by its hash too, which sees the print on a mug where a thumbnail does not.
UNCROPPED_AREA = 0.98
# A smaller or flatter picture has no outlines to hash, so it is known by its exact pixels.
MIN_SIDE, MIN_CONTRAST = 16, 16

# Flickr8k's writers often chose the same six words for different photos, and hardly ever the same ten.
MIN_WORDS = 10
# The Jaccard similarity of two texts' word pairs. Changing one word in fifteen leaves this much.
MIN_SIMILARITY = 0.75
# A word pair in more different texts than both of these is boilerplate, such as a shop's terms of delivery.
BOILERPLATE_TEXTS, BOILERPLATE_SHARE = 20, 0.05
# Texts that are nothing but such pairs are compared whole, and more strictly. They are a large family of variants,
# unless they make up this share of all the texts: then they are the data's template.
MIN_WHOLE_SIMILARITY, TEMPLATE_SHARE = 0.85, 1 / 3
MIN_TEMPLATE_TEXTS = 10


def close_pairs(keys: Iterable[Hashes], are_close: Callable[[Rows, Rows], NDArray[np.bool_]]) -> Pairs:
    """Each of `keys` has a value for every row. Each pair is given once, with the lower row first."""
    found = np.empty(0, np.intp)
    for key in keys:
        order, codes = np.argsort(key, kind="stable"), [found]
        for step in range(1, WINDOW + 1):
            left, right = np.minimum(order[:-step], order[step:]), np.maximum(order[:-step], order[step:])
            codes.append((left << 32 | right)[are_close(left, right)])
        found = np.unique(np.concatenate(codes))
    return np.column_stack(np.divmod(found, 2**32))


def clusters(count: int, pairs: Pairs) -> Rows:
    """A label for each row. Two have the same label if a chain of pairs leads from one to the other."""
    # The scan stage, which runs every time, imports this module with the readers.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs), bool), (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.intp)


class PhotoHashes(NamedTuple):
    """What a photo shows, by which a resized, re-encoded, re-tagged or mirrored copy is still the same photo.

    The fingerprint is a 256-bit perceptual hash and then the colours of a 4 by 4 grid, in hexadecimal. The hash sees
    only outlines, and alone would join products that a shop shot in one pose on white. Registered versions store
    fingerprints, so a change to how they are made is a change of format.
    """

    fingerprint: str
    coarse_hash: str  # 64 bits. Unlike the fingerprint, it usually survives re-encoding bit for bit.
    pixels: int
    thumbnail: bytes = bytes(SIDE * SIDE * 3)  # Finds cropped and grey copies. It shows the photo, so is never stored.


def hash_photo(photo: Image.Image) -> PhotoHashes:
    small = photo.resize((64, 64), Image.Resampling.LANCZOS, reducing_gap=3)
    colours = small.resize((GRID, GRID), Image.Resampling.BOX).convert("YCbCr").tobytes().hex()
    grey = small.convert("L")
    if min(photo.size) < MIN_SIDE or np.ptp(np.asarray(grey)) < MIN_CONTRAST:
        exact = hashlib.sha256(photo.tobytes()).hexdigest()
        return PhotoHashes(exact + colours, exact, photo.width * photo.height)
    fine, coarse = (np.packbits(imagehash.phash(grey, side).hash).tobytes().hex() for side in (16, 8))
    thumbnail = small.resize((SIDE, SIDE), Image.Resampling.LANCZOS).tobytes()
    return PhotoHashes(fine + colours, coarse, photo.width * photo.height, thumbnail)


def cluster_photos(fingerprints: Sequence[str], thumbnails: Iterable[bytes] = ()) -> Rows:
    """A label for each, which copies of one photo share. With their thumbnails, cropped and grey copies do too."""
    table = np.frombuffer(bytes.fromhex("".join(fingerprints)), np.uint8).reshape(-1, HASH_BYTES + 3 * GRID * GRID)
    # Row i + len(table) is row i's mirror image. That negates the DCT's odd columns, which are every other bit.
    hashes = np.vstack([table[:, :HASH_BYTES], table[:, :HASH_BYTES] ^ 0b01010101])
    grids = table[:, HASH_BYTES:].reshape(-1, GRID, GRID, 3)
    colours = np.vstack([grids, grids[:, :, ::-1]]).reshape(-1, 3 * GRID * GRID)
    words, all_bits = hashes.view(np.uint64), np.unpackbits(hashes, axis=1)
    most_bits = max(bits for bits, _ in TOLERANCES)

    def are_close(left: Rows, right: Rows) -> NDArray[np.bool_]:
        distance = np.bitwise_count(words[left] ^ words[right]).sum(axis=1)
        close = distance <= most_bits
        difference = abs(colours[left[close]].astype(np.int16) - colours[right[close]])
        shift = difference.reshape(-1, GRID * GRID, 3).max(axis=1)
        close[close] = np.any([(distance[close] <= bits) & (shift <= most).all(axis=1) for bits, most in TOLERANCES], 0)
        return close

    def key(seed: int) -> Hashes:
        drawn = np.random.RandomState(seed).permutation(8 * HASH_BYTES)[:56]
        # A cell's colour comes last, to order the recoloured copies of one shot, which have one hash between them.
        columns = [np.packbits(all_bits[:, drawn], axis=1), colours[:, seed, None]]
        return np.ascontiguousarray(np.hstack(columns)).view(">u8").ravel().astype(np.uint64)

    crops = (
        (photo, copy)
        for photo, copy, area in find_crops([np.frombuffer(it, np.uint8).reshape(SIDE, SIDE, 3) for it in thumbnails])
        if area < UNCROPPED_AREA or np.bitwise_count(words[photo] ^ words[copy]).sum() <= most_bits
    )
    pairs = [close_pairs(map(key, range(PHOTO_SORTS)), are_close), np.fromiter(crops, np.dtype((np.intp, 2)))]
    return clusters(len(table), np.vstack(pairs) % len(table))


def long_text_words(text: str) -> list[str]:
    """Its words without case or punctuation, or none if it is so short that two people might write it."""
    words = [token for token in split_words(text) if token[0].isalnum()]
    # A script without spaces has a token a character, and about two characters a word.
    characters = 0 if text.isascii() else sum(map(is_unspaced, words))
    return words if len(words) - characters / 2 >= MIN_WORDS else []


def cluster_texts(texts: Iterable[str]) -> Rows:
    """A label for each, which near-duplicates such as a product's variants share. A short text has its own."""
    number_of = cache(lambda word: zlib.crc32(word.encode()))
    distinct: dict[bytes, int] = {}
    wordings = (np.array([*map(number_of, long_text_words(text))], np.uint32).tobytes() for text in texts)
    rows = np.array([distinct.setdefault(it, len(distinct)) if it else -1 for it in wordings], np.intp)
    labels = len(distinct) + np.arange(len(rows))
    labels[rows >= 0] = clusters(len(distinct), _near_pairs([_word_pairs(it) for it in distinct]))[rows[rows >= 0]]
    return labels


def _word_pairs(wording: bytes) -> Hashes:
    words = np.frombuffer(wording, np.uint32).astype(np.uint64)
    return np.unique(words[:-1] << 32 | words[1:])


def _near_pairs(texts: list[Hashes]) -> Pairs:
    own = _without_boilerplate(texts)
    has_enough = np.array([len(it) >= MIN_WORDS - 1 for it in own], bool)
    distinctive, plain = np.flatnonzero(has_enough), np.flatnonzero(~has_enough)
    whole = _similar([texts[row] for row in plain], MIN_WHOLE_SIMILARITY)
    by_own_words = _similar([own[row] for row in distinctive], MIN_SIMILARITY)
    variants = _in_clusters_under(TEMPLATE_SHARE * len(texts), plain[whole], len(texts))
    # In a small data set no pair is common enough to be boilerplate, and a template joins every text.
    copies = _in_clusters_under(max(len(texts), MIN_TEMPLATE_TEXTS), distinctive[by_own_words], len(texts))
    return np.vstack([variants, copies])


def _in_clusters_under(size: float, pairs: Pairs, count: int) -> Pairs:
    labels = clusters(count, pairs)
    return pairs[np.bincount(labels)[labels[pairs[:, 0]]] < size]


def _without_boilerplate(texts: list[Hashes]) -> list[Hashes]:
    if len(texts) <= BOILERPLATE_TEXTS:
        return texts
    hashes, ends = np.concatenate(texts), np.cumsum([*map(len, texts)])
    values, uses = np.unique(hashes, return_counts=True)
    is_kept = ~np.isin(hashes, values[uses > max(BOILERPLATE_TEXTS, BOILERPLATE_SHARE * len(texts))])
    return [text[kept] for text, kept in zip(texts, np.split(is_kept, ends[:-1]), strict=True)]


def _similar(texts: list[Hashes], least: float) -> Pairs:
    """By MinHash (Broder, 1997), and then exactly."""
    if len(texts) < 2:
        return np.empty((0, 2), np.intp)
    hashes, starts = np.concatenate(texts), np.cumsum([0, *map(len, texts[:-1])])
    multipliers = np.random.RandomState(0).randint(2**64, size=TEXT_SORTS * HASHES_A_SORT, dtype=np.uint64) | 1
    signatures = np.empty((len(texts), len(multipliers)), np.uint16)
    for column, multiplier in enumerate(multipliers):
        signatures[:, column] = np.minimum.reduceat(hashes * multiplier, starts) >> 32

    def may_be_close(left: Rows, right: Rows) -> NDArray[np.bool_]:
        # The estimate's standard error is under 0.05.
        return np.count_nonzero(signatures[left] == signatures[right], axis=1) >= (least - 0.15) * len(multipliers)

    candidates = close_pairs(signatures.view(np.uint64).T, may_be_close)
    return candidates[np.array([_jaccard(texts[left], texts[right]) >= least for left, right in candidates], bool)]


def _jaccard(ours: Hashes, theirs: Hashes) -> float:
    shared = len(np.intersect1d(ours, theirs, assume_unique=True))
    return shared / (len(ours) + len(theirs) - shared)
