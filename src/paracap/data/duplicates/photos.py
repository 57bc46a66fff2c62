"""Know a photo by what it shows, so that a resized, re-encoded, re-tagged or mirrored copy is still the same photo.

A fingerprint is a 256-bit perceptual hash and then the colours of a 4 by 4 grid, in hexadecimal. The hash sees only
outlines, and alone would join products that a shop shot in one pose on white. Registered versions store fingerprints,
so a change to how they are made is a change of format.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from paracap.data.duplicates.index import Rows, close_pairs, clusters

HASH_BYTES, GRID = 32, 4
# Two ways to be a copy: the most bits of the hash that may differ, and the most that Y, Cb and Cr may in any cell.
TOLERANCES = (
    (24, (24, 5, 5)),  # A third of the size at JPEG quality 50 changes up to 14 bits. Unrelated photos differ in 128.
    (10, (24, 32, 32)),  # Many programs drop the colour profile, which shifts the colours and leaves the outlines.
)
# A smaller or flatter picture has no outlines to hash, so it is known by its exact pixels.
MIN_SIDE, MIN_CONTRAST = 16, 16
SORTS = 32


class Appearance(NamedTuple):
    fingerprint: str
    coarse_hash: str  # 64 bits. Unlike the fingerprint, it usually survives re-encoding bit for bit.
    pixels: int


def appearance_of(photo: Image.Image) -> Appearance:
    small = photo.resize((64, 64), Image.Resampling.LANCZOS, reducing_gap=3)
    colours = small.resize((GRID, GRID), Image.Resampling.BOX).convert("YCbCr").tobytes().hex()
    grey = small.convert("L")
    if min(photo.size) < MIN_SIDE or np.ptp(np.asarray(grey)) < MIN_CONTRAST:
        fine = coarse = hashlib.sha256(photo.tobytes()).hexdigest()
    else:
        fine, coarse = (np.packbits(imagehash.phash(grey, side).hash).tobytes().hex() for side in (16, 8))
    return Appearance(fine + colours, coarse, photo.width * photo.height)


def cluster_photos(fingerprints: Sequence[str]) -> Rows:
    """A label for each, which copies of one photo share."""
    table = np.frombuffer(bytes.fromhex("".join(fingerprints)), np.uint8).reshape(-1, HASH_BYTES + 3 * GRID * GRID)
    # Row i + len(table) is row i's mirror image. That negates the DCT's odd columns, which are every other bit.
    hashes = np.vstack([table[:, :HASH_BYTES], table[:, :HASH_BYTES] ^ 0b01010101])
    grids = table[:, HASH_BYTES:].reshape(-1, GRID, GRID, 3)
    colours = np.vstack([grids, grids[:, :, ::-1]]).reshape(-1, 3 * GRID * GRID)
    words, all_bits = hashes.view(np.uint64), np.unpackbits(hashes, axis=1)

    def are_close(left: Rows, right: Rows) -> NDArray[np.bool_]:
        distance = np.bitwise_count(words[left] ^ words[right]).sum(axis=1)
        close = distance <= max(bits for bits, _ in TOLERANCES)
        shift = (
            abs(colours[left[close]].astype(np.int16) - colours[right[close]]).reshape(-1, GRID * GRID, 3).max(axis=1)
        )
        close[close] = np.any([(distance[close] <= bits) & (shift <= most).all(axis=1) for bits, most in TOLERANCES], 0)
        return close

    def key(seed: int) -> NDArray[np.uint64]:
        drawn = np.random.RandomState(seed).permutation(8 * HASH_BYTES)[:56]
        # A cell's colour comes last, to order the recoloured copies of one shot, which have one hash between them.
        columns = [np.packbits(all_bits[:, drawn], axis=1), colours[:, seed, None]]
        return np.ascontiguousarray(np.hstack(columns)).view(">u8").ravel().astype(np.uint64)

    return clusters(len(table), close_pairs(map(key, range(SORTS)), are_close) % len(table))
