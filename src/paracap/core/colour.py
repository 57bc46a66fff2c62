"""Bring a photo's samples to 8-bit sRGB, which is what encoders were trained on."""

import io
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
# The modes of image that a profile of each mode can describe.
_FITS = {"RGB": ("RGB", "RGBA", "RGBX", "P", "PA", "L", "LA"), "L": ("L", "LA"), "CMYK": ("CMYK",)}
# What cameras and scanners write into 16-bit files, mostly without saying so.
_DEPTHS = (8, 10, 12, 14, 16)


def to_8_bits(samples: NDArray[np.uint16], bits: int | None = None) -> NDArray[np.uint8]:
    """Unless `bits` is stated, it is the least depth that holds the brightest sample."""
    brightest = int(samples.max())
    bits = bits or next(depth for depth in _DEPTHS if brightest < 2**depth)
    return (samples >> (bits - 8)).astype(np.uint8)


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """Transparency is kept. A profile that is broken, or is for other channels, is ignored, as browsers ignore it."""
    transform = _transform(profile) if isinstance(profile, bytes) else None
    if transform is None:
        return image
    if image.mode not in _FITS[transform.input_mode]:
        return image
    with_alpha = image.convert("RGBA") if image.has_transparency_data else None
    converted = transform.apply((with_alpha or image).convert(transform.input_mode))
    if with_alpha:
        converted.putalpha(with_alpha.getchannel("A"))
    return converted


@lru_cache(maxsize=8)
def _transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """None if the profile cannot be used, or is sRGB under another name."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode, flags = _MODES[source.profile.xcolor_space], ImageCms.Flags.BLACKPOINTCOMPENSATION
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
    except (OSError, KeyError, ValueError, ImageCms.PyCMSError):
        return None
    cube = np.moveaxis(np.mgrid[0:256:15, 0:256:15, 0:256:15], 0, -1).reshape(1, -1, 3)
    probe = Image.fromarray(cube.astype(np.uint8)).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None
