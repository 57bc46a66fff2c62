import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from paracap.images import UnreadablePhotoError, find_photos, open_photo, read_pixels


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("L", (9, 5), 70), "PNG", (70, 70, 70)),
        (Image.new("RGBA", (9, 5), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("CMYK", (9, 5), (0, 255, 255, 0)), "TIFF", (255, 0, 0)),
        (Image.fromarray(np.full((5, 9), 0x4000, np.uint16)), "PNG", (64, 64, 64)),
    ],
)
def test_a_photo_is_read_as_a_person_sees_it(image, kind, colour):
    np.testing.assert_array_equal(read_pixels(saved(image, kind), 4), np.full((4, 4, 3), colour))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(Image.effect_noise((24, 16), 50).convert("RGB"), kind, exif=exif)
    np.testing.assert_array_equal(open_photo(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content))))


def test_a_mistyped_exif_tag_does_not_cost_the_photo():
    rotated, resolution_as_text = struct.pack("<HHII", 0x112, 3, 1, 6), struct.pack("<HHI4s", 0x11A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + rotated + resolution_as_text + bytes(4)
    assert open_photo(saved(Image.new("RGB", (20, 10)), "JPEG", exif=exif)).size == (10, 20)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "no such file"),
        (b"", "none of JPEG"),
        (b"<html>", "none of JPEG"),
        (saved(Image.effect_noise((99, 99), 50), "JPEG")[:2000], "truncated"),
        (saved(Image.new("F", (4, 4), 900), "TIFF"), "32-bit"),
    ],
    ids=["missing", "empty", "a web page", "cut short", "no fixed range"],
)
def test_an_unreadable_photo_is_named_with_the_reason(tmp_path, content, reason):
    if content is not None:
        (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(UnreadablePhotoError, match=f"a.jpg cannot be read: .*{reason}"):
        open_photo(tmp_path / "a.jpg")


def test_hidden_files_and_archive_leftovers_are_not_photos(tmp_path):
    for name in ("b.JPG", "sub/a.png", "._b.jpg", "__MACOSX/c.jpg", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_photos(tmp_path) == [tmp_path / "b.JPG", tmp_path / "sub/a.png"]
