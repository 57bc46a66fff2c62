"""The profiles are built here, so that each expected colour follows from the profile's own numbers."""

import io
import itertools
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from paracap.core.files import value_digest
from paracap.core.images import open_photo, read_pixels
from paracap.inference.encoder import OnnxEncoder
from paracap.inference.manifest import OnnxInfo

D50 = (0.9642, 1.0, 0.8249)
SRGB_PRIMARIES = ((0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141))
LINEAR = b"curv" + bytes(8)


def fixed(*numbers):
    return b"".join(struct.pack(">i", round(number * 65536)) for number in numbers)


def profile(space, tags, kind=b"mntr", connection=b"XYZ "):
    tags = {b"wtpt": b"XYZ " + bytes(4) + fixed(*D50)} | tags
    table, body, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, content in tags.items():
        table += struct.pack(">4sII", name, start + len(body), len(content))
        body += content + bytes(-len(content) % 4)
    header = struct.pack(">I4xI4s4s4s12x4s28x", start + len(body), 0x02100000, kind, space, connection, b"acsp")
    return (header + fixed(*D50)).ljust(128, b"\0") + table + body


def cmyk_profile():
    """Inks that only darken: any full ink but black gives a grey of L* 50."""
    lightness = [0 if k else 50 if c or m or y else 100 for c, m, y, k in itertools.product((0, 1), repeat=4)]
    cells = bytes(byte for it in lightness for byte in (round(it * 2.55), 128, 128))
    ramp = bytes(range(256))
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + fixed(*np.eye(3).flat) + ramp * 4 + cells + ramp * 3
    return profile(b"CMYK", {b"A2B0": table}, b"prtr", b"Lab ")


# Linear light, with sRGB's red and blue changing places. Half of full light is 188 in sRGB.
SWAPPED = profile(
    b"RGB ",
    {
        name + b"XYZ": b"XYZ " + bytes(4) + fixed(*it)
        for name, it in zip((b"b", b"g", b"r"), SRGB_PRIMARIES, strict=True)
    }
    | dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), LINEAR),
)
GREY = profile(b"GRAY", {b"kTRC": LINEAR})
ORANGE = Image.new("RGB", (16, 16), (255, 128, 0))


def saved(image, kind, **options):
    buffer = io.BytesIO()
    (pillow_heif.from_pillow(image).save(buffer, **options) if kind == "HEIC" else image.save(buffer, kind, **options))
    return buffer.getvalue()


def colour_of(source):
    return open_photo(source).getpixel((0, 0))


@pytest.mark.parametrize(
    ("image", "kind", "icc", "seen"),
    [
        *((ORANGE, kind, SWAPPED, (0, 188, 255)) for kind in ("PNG", "TIFF", "JPEG", "WEBP", "AVIF", "HEIC")),
        (ORANGE.quantize(), "PNG", SWAPPED, (0, 188, 255)),
        (Image.new("RGBA", (4, 4), (255, 128, 0, 128)), "PNG", SWAPPED, (127, 221, 255)),
        (Image.new("L", (4, 4), 128), "JPEG", GREY, (188, 188, 188)),
        (Image.new("LA", (4, 4), (128, 128)), "PNG", GREY, (221, 221, 221)),
        (Image.fromarray(np.full((4, 4), 0x8000, np.uint16)), "PNG", GREY, (188, 188, 188)),
        *((Image.new("CMYK", (4, 4), (255, 0, 0, 0)), kind, cmyk_profile(), (119,) * 3) for kind in ("JPEG", "TIFF")),
    ],
    ids=lambda it: it if isinstance(it, str) else getattr(it, "mode", ""),
)
def test_a_profile_is_converted_to_srgb_once(image, kind, icc, seen):
    content = saved(image, kind, icc_profile=icc)
    # Near black in linear light, a lossy format's error of 1 becomes 13.
    np.testing.assert_allclose(colour_of(content), seen, atol=2 if kind in ("PNG", "TIFF") else 23)
    assert colour_of(open_photo(content)) == colour_of(content)


@pytest.mark.parametrize(
    "icc",
    [
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        b"no profile",
        SWAPPED[:200],
        SWAPPED.replace(b"RGB ", b"\xff\xfe\xfd\xfc"),
        bytes(2_000_000),
        GREY,
        cmyk_profile(),
    ],
    ids=["sRGB", "text", "cut short", "no such space", "large", "grey", "CMYK"],
)
def test_a_profile_that_says_nothing_of_these_pixels_leaves_them_as_they_are(icc):
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    np.testing.assert_array_equal(open_photo(saved(Image.fromarray(pixels), "PNG", icc_profile=icc)), pixels)


def png(samples):
    """Pillow cannot write 16-bit colour."""
    height, width, channels = samples.shape
    chunks = {
        b"IHDR": struct.pack(">IIBB3x", width, height, 16, {1: 0, 3: 2, 4: 6}[channels]),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks.items()
    )


def tiff(shape, bits, strip, compression=1):
    height, width, channels = shape
    tags = {256: width, 257: height, 258: bits, 259: compression, 262: 1 if channels == 1 else 2, 273: 8}
    tags |= {277: channels, 279: len(strip)}
    entries = b"".join(struct.pack("<HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(strip)) + strip + struct.pack("<H", len(tags)) + entries + bytes(4)


WRITERS = {
    "PNG": png,
    "TIFF": lambda samples: tiff(samples.shape, 16, samples.astype("<u2").tobytes()),
    "deflated TIFF": lambda samples: tiff(samples.shape, 16, zlib.compress(samples.astype("<u2").tobytes()), 8),
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_data_of_any_depth_in_a_16_bit_file_has_its_own_brightness(kind, channels, bits):
    seen = np.random.default_rng(0).integers(256, size=(6, 8, channels))
    np.testing.assert_array_equal(open_photo(WRITERS[kind](seen << bits - 8)), np.broadcast_to(seen, (6, 8, 3)))


@pytest.mark.parametrize("opaque", [4095, 65535])
def test_12_bit_colour_keeps_its_transparency(opaque):
    photo = open_photo(png(np.array([[[4095, 2048, 0, opaque], [0, 0, 0, 0]]])))
    assert np.asarray(photo).tolist() == [[[255, 128, 0], [255, 255, 255]]]


def test_a_dark_photo_stays_dark_where_the_file_states_its_depth():
    assert colour_of(tiff((1, 2, 1), 12, bytes.fromhex("100100"))) == (16, 16, 16)
    assert colour_of(saved(Image.new("RGB", (2, 2), (9, 8, 7)), "PNG")) == (9, 8, 7)


def test_an_encoder_of_format_1_reads_photos_as_it_did_and_shares_no_cached_vectors(tmp_path):
    preprocessing = {"size": 1, "mean": (0.0,) * 3, "std": (1.0,) * 3}
    old = OnnxInfo(name="eyes", revision=None, preprocessing=preprocessing, graph_digest="0")
    new, content = old.model_copy(update={"srgb": True}), saved(ORANGE, "PNG", icc_profile=SWAPPED)
    assert OnnxEncoder(tmp_path, old).read(content).tolist() == [[[255, 128, 0]]]
    assert OnnxEncoder(tmp_path, new).read(content).tolist() == read_pixels(content, 1).tolist() != [[[255, 128, 0]]]
    assert new.digest != old.digest == value_digest(["0", preprocessing])
