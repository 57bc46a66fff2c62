"""For the tests of drift: two made-up shops' photos, and a bundle whose encoder gives their pixels."""

import io
from functools import cache
from unittest.mock import patch

import numpy as np
from PIL import Image
from written_bundle import GRAPHS, write_bundle

from paracap.evaluation.drift import fit_reference
from paracap.inference.manifest import read_manifest, update_manifest

OURS, THEIRS = 0, 1


def vectors(shop, count, seed=0):
    """Pixels from 0 to 1. Each shop mixes patterns of its own."""
    patterns, random = np.random.default_rng(shop).normal(size=(12, 192)), np.random.default_rng([shop, seed, 1])
    mixed = 0.03 * random.normal(size=(count, 12)) @ patterns + 0.05 * random.normal(size=(count, 192))
    return (0.5 + mixed).clip(0, 1).astype(np.float32)


def photos(shop, count, seed=0):
    files = [io.BytesIO() for _ in range(count)]
    for file, pixels in zip(files, vectors(shop, count, seed), strict=True):
        Image.fromarray(np.uint8((255 * pixels).round()).reshape(3, 8, 8).transpose(1, 2, 0)).save(file, "PNG")
    return [file.getvalue() for file in files]


@cache
def our_reference():
    return fit_reference(vectors(OURS, 300, seed=100), np.arange(300))


def write_our_bundle(folder):
    wide = {name: text.replace("[N,R,3] vectors", "[N,R,192] vectors") for name, text in GRAPHS.items()}
    wide["encoder.onnx"] = wide["encoder.onnx"].replace("ReduceMean<keepdims = 0>(pixels, sides)", "Flatten(pixels)")
    wide["start.onnx"] = (
        wide["start.onnx"]
        .replace("[1] one = {1}", "[2] axes = {1, 3}, int64[4] shape = {0, 0, 3, 64}")
        .replace('"memory.c" = ', 'channels = Reshape(vectors, shape)\n"memory.c" = ')
        .replace("(vectors, one)", "(channels, axes)")
    )
    with patch.dict(GRAPHS, wide):
        write_bundle(folder, "cup")
    our_reference().save(folder)
    update_manifest(folder, read_manifest(folder).decode)
    return folder
