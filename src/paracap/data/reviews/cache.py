"""Take an erased item out of what reviewing keeps between starts: its scored drafts and its fetched photos."""

from collections.abc import Iterable
from pathlib import Path

from paracap.core.files import file_digest, remove, replacing
from paracap.core.workspace import Workspace


def drop_drafts(workspace: Workspace, digest: str) -> None:
    """Every model's, for the item with this main photo."""
    for file in workspace.review_cache.glob("*.jsonl"):
        lines = file.read_bytes().splitlines()
        with replacing(file) as temp:
            temp.write_bytes(b"\n".join(line for line in lines if digest.encode() not in line))


def drop_fetched_photos(workspace: Workspace, kept: Iterable[Path]) -> None:
    """The copies of these photos of the log's. Only files of their sizes are read."""
    photos = [photo for photo in kept if photo.exists()]
    sizes, digests = {photo.stat().st_size for photo in photos}, {photo.stem for photo in photos}
    for file in list(workspace.review_photos.glob("*/*")):
        if file.stat().st_size in sizes and file_digest(file) in digests:
            remove(file.parent)
