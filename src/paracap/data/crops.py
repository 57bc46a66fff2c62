"""Find the photos that show a part of another, or show it in grey, from their thumbnails.

Some 400 windows of each photo are hashed, and looked up among the sorted hashes of the whole photos. The nearest few
are then aligned and compared pixel by pixel, since hashes this coarse cannot tell two products in one pose apart.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Hashes = NDArray[np.uint64]
Thumbnail = NDArray[np.uint8]  # [SIDE, SIDE, 3]

SIDE, SAMPLES = 24, 12
# A window's edges lie on a grid of twelfths. It keeps at least half of each side, and this share of the area.
STEPS, MIN_AREA = 12, 0.4
# The most bits by which each of a photo's candidates may differ, nearest first. Among many photos chance fills every
# loose place, and each costs an alignment. The tight ones are for look-alikes, such as a shop's.
MAX_BITS = np.array([13] * 6 + [10] * 10)
ALIGNMENT_STEPS, BATCH = 6, 128
# The most that a copy may differ anywhere: in levels of 255, and as a share of the picture's standard deviation.
COLOUR_LEVELS, GREY_LEVELS, SHARE_OF_DEVIATION = 12, 8, 0.3
# The weights by which programs make a photo grey: Rec. 601, Rec. 709, and the plain mean.
GREYS = np.array([[0.299, 0.587, 0.114], [0.2126, 0.7152, 0.0722], [1 / 3, 1 / 3, 1 / 3]], np.float32)

_WHOLE = np.array([[0, 1]], np.float32)
_SPANS = np.divide([(a, b) for a, b in combinations(range(STEPS + 1), 2) if b - a >= STEPS / 2], STEPS, dtype="float32")
_WINDOWS = np.argwhere(np.diff(_SPANS) * np.diff(_SPANS).T >= MIN_AREA)  # [windows, 2]: a span of y, and one of x.
# Each rotation of a hash puts other bits first, and so has other neighbours once sorted.
_ROTATIONS, _NEIGHBOURS = np.arange(0, 48, 8, dtype=np.uint64)[:, None], np.arange(-2, 2)[:, None]
_POINTS = np.linspace(0, 1, SAMPLES + 2, dtype=np.float32)[1:-1]


def find_crops(photos: Sequence[Thumbnail]) -> Iterator[tuple[int, int, float]]:
    """A photo's row, its copy's row, and the share of the area kept. Row i + len(photos) is row i's mirror image."""
    rows = [*photos, *(it[:, ::-1] for it in photos)]
    candidates = _candidates(photos, rows)
    while batch := list(islice(candidates, BATCH)):
        ours, theirs, windows = np.array(batch).T
        originals, copies = _stack(rows, ours), _stack(rows, theirs)
        wanted = _sample(copies, _WHOLE[None, [0, 0]])
        boxes = _align(_greys(originals)[:, :1], _greys(wanted)[:, :1], _SPANS[_WINDOWS[windows]])
        is_copy = _are_alike(_sample(originals, boxes), wanted)
        yield from zip(ours[is_copy], theirs[is_copy], np.diff(boxes[is_copy]).prod(axis=(1, 2)), strict=True)


def _candidates(photos: Sequence[Thumbnail], rows: Sequence[Thumbnail]) -> Iterator[tuple[int, int, int]]:
    """A photo, a row that may be its copy, and the window of the photo that is most like that row."""
    whole = _cosines(_WHOLE)
    keys = _rotated(np.array([_hashes(it, whole)[0, 0] for it in rows], np.uint64))
    order = np.argsort(keys, kind="stable")
    keys, owners = keys[order], order % len(rows)
    for row, wanted, found in _look_up(photos, keys):
        places = (found + _NEIGHBOURS).clip(0, len(keys) - 1)
        distances, places = np.bitwise_count(keys[places] ^ wanted).ravel(), places.ravel()
        near = np.flatnonzero(distances <= MAX_BITS[0])
        near = near[owners[places[near]] % len(photos) != row]
        near = near[np.argsort(distances[near], kind="stable")]
        _, firsts = np.unique(owners[places[near]], return_index=True)
        near = near[np.sort(firsts)[: len(MAX_BITS)]]
        near = near[distances[near] <= MAX_BITS[: len(near)]]
        yield from ((row, owners[places[it]], it % len(_WINDOWS)) for it in near)


def _look_up(photos: Sequence[Thumbnail], keys: Hashes) -> Iterator[tuple[int, Hashes, NDArray[np.intp]]]:
    """Each photo that is not blank, the keys of its windows, and their places among the sorted `keys`."""
    cosines, rows = _cosines(_SPANS), (row for row, photo in enumerate(photos) if photo.any())
    while batch := list(islice(rows, BATCH)):
        wanted = np.array([_rotated(_hashes(photos[row], cosines)[*_WINDOWS.T]) for row in batch])
        # Many at once and in order, or an index that has outgrown the CPU's cache takes three times as long.
        order, places = np.argsort(wanted, axis=None), np.empty(wanted.shape, np.intp)
        places.put(order, np.searchsorted(keys, wanted.take(order)))
        yield from zip(batch, wanted, places, strict=True)


def _cosines(spans: Floats) -> Floats:
    """[spans * 8, SIDE]: the first 8 waves of each span's cosine transform, integrated over each pixel."""
    edges = ((np.linspace(0, 1, SIDE + 1) - spans[:, :1]) / np.diff(spans)).clip(0, 1)[:, None]
    return np.diff(edges * np.sinc(np.arange(8)[:, None] * edges)).reshape(-1, SIDE).astype(np.float32)


def _hashes(photo: Thumbnail, cosines: Floats) -> Hashes:
    """[spans of y, spans of x]: the signs of each window's 8 by 8 lowest frequencies."""
    signs, spans = cosines @ (photo @ GREYS[0]) @ cosines.T > 0, len(cosines) // 8
    return np.packbits(signs).reshape(spans, 8, spans).swapaxes(1, 2).copy().view(">u8")[..., 0].astype(np.uint64)


def _rotated(hashes: Hashes) -> Hashes:
    return (hashes << _ROTATIONS | hashes >> (64 - _ROTATIONS)).ravel()


def _stack(photos: Sequence[Thumbnail], rows: NDArray[np.intp]) -> Floats:
    """[rows, 3, SIDE, SIDE]."""
    return np.array([photos[row].transpose(2, 0, 1) for row in rows], np.float32)


def _sample(photos: Floats, boxes: Floats) -> Floats:
    """[pairs, channels, SAMPLES, SAMPLES], blurred in step with each box: [[top, bottom], [left, right]], in shares."""
    pixels = (np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE
    offsets = ((pixels - boxes[..., :1]) / np.diff(boxes))[..., None, :] - _POINTS[:, None]
    weights = np.exp(-np.minimum((offsets / (0.6 * _POINTS[0])) ** 2 / 2, 30))  # Subnormal numbers are slow.
    weights /= weights.sum(axis=3, keepdims=True)
    return weights[:, :1] @ photos @ weights[:, 1:].mT


def _align(photos: Floats, wanted: Floats, boxes: Floats) -> Floats:
    """Move each box's edges until it shows what is wanted, by Lucas and Kanade's method (1981)."""
    down, across = np.gradient(wanted, _POINTS[0], axis=(2, 3))
    y, x = _POINTS[:, None], _POINTS
    slopes = np.hstack([down * (1 - y), down * y, across * (1 - x), across * x]).reshape(len(boxes), 4, -1)
    # Damped, since stripes say nothing of where the edges along them lie.
    least_squares = np.linalg.solve(slopes @ slopes.mT + 100 * np.eye(4, dtype=np.float32), slopes)
    for _ in range(ALIGNMENT_STEPS):
        moves = least_squares @ (wanted - _sample(photos, boxes)).reshape(len(boxes), -1, 1)
        boxes = (boxes + moves.reshape(-1, 2, 2).clip(-0.05, 0.05) * np.diff(boxes)).clip(0, 1)
    return boxes


def _greys(photos: Floats) -> Floats:
    return (GREYS @ photos.reshape(len(photos), 3, -1)).reshape(photos.shape)


def _are_alike(seen: Floats, wanted: Floats) -> NDArray[np.bool_]:
    in_colour = abs(seen - wanted).max(axis=(1, 2, 3))
    in_grey = abs(_greys(seen)[:, :, None] - wanted[:, None]).max(axis=(2, 3, 4)).min(axis=1)
    # Rounding alone varies a blank picture by a level, and that is like nothing.
    most = SHARE_OF_DEVIATION * wanted.std(axis=(2, 3)).max(axis=1) - 1
    return (in_colour <= np.minimum(most, COLOUR_LEVELS)) | (in_grey <= np.minimum(most, GREY_LEVELS))
