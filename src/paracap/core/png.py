"""Pillow refuses a PNG for a flaw in any of its metadata, which viewers skip. So it is given only what is used."""

import io
import struct
import zlib

from PIL import PngImagePlugin

SIGNATURE = b"\x89PNG\r\n\x1a\n"
# Pillow's own limit is 1 MB, and a printer's colour profile is often larger.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
# Beyond this a text is an editing history, which can outgrow the pixels.
MAX_METADATA_BYTES = 16 * 2**20

_ORIENTATION_TEXTS = (b"exif\0", b"Raw profile type exif\0", b"XML:com.adobe.xmp\0")


def without_unused_chunks(png: bytes) -> io.BytesIO:
    """The pixels and their transparency, with any colour profile and orientation that are sound."""
    kept, at = io.BytesIO(), len(SIGNATURE)
    kept.write(SIGNATURE)
    while at + 8 <= len(png):
        size, kind = struct.unpack_from(">I4s", png, at)
        chunk = memoryview(png)[at : (at := at + size + 12)]
        # A capital marks a chunk that the picture needs.
        if kind[:1].isupper() or kind == b"tRNS" or (size <= MAX_METADATA_BYTES and _is_used(bytes(chunk))):
            kept.write(chunk)
    kept.seek(0)
    return kept


def _is_used(chunk: bytes) -> bool:
    kind, content, checksum = chunk[4:8], chunk[8:-4], int.from_bytes(chunk[-4:])
    is_text = kind in (b"tEXt", b"zTXt", b"iTXt")
    is_wanted = content.startswith(_ORIENTATION_TEXTS) if is_text else kind in (b"iCCP", b"eXIf")
    return is_wanted and zlib.crc32(kind + content) == checksum
