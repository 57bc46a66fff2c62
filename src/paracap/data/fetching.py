"""Make files of the photos that a data set links to or holds in its cells."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from posixpath import basename

import regex

from paracap.core.files import file_digest, replacing, value_digest
from paracap.core.progress import note, progress
from paracap.data.download import download_photos
from paracap.data.names import url_path
from paracap.data.readers.parquet import embedded_photos
from paracap.data.records import Embedded, Record, Source


class PhotoStore:
    """Fetches photos as they are needed, into one folder. Threads may share it."""

    def __init__(self, folder: Path, allow_hosts: Collection[str] = (), main_host: str | None = None) -> None:
        self._folder, self._allow_hosts, self._main_host = folder, allow_hosts, main_host
        self._fetched: dict[Record, str | Embedded | None] = {}  # Each with where it came from.
        self._has_fetched = False

    def fetch(self, photos: Iterable[Record]) -> None:
        """Give each its file's path, or its problem. One whose file has been deleted is fetched again."""
        photos = list(photos)
        for photo in photos:
            if photo in self._fetched and not Path(photo.image).exists():
                photo.fetch_from = self._fetched[photo]
        copies = {photo: replace(photo) for photo in photos if photo.fetch_from and not photo.problem}
        source = Source(list(copies.values()), main_host=self._main_host)
        fetch_photos(source, self._folder, self._allow_hosts, need_text=False, warn=not self._has_fetched)
        self._has_fetched |= bool(copies)
        for photo, copy in copies.items():
            if copy.problem:
                photo.problem = copy.problem
            else:
                self._fetched.setdefault(photo, photo.fetch_from)
                photo.image, photo.fetch_from = str(self._folder / copy.image), None


def fetch_photos(
    source: Source, store: Path, allow_hosts: Collection[str], need_text: bool = True, warn: bool = True
) -> None:
    """If the source has photos to fetch, `store` becomes its photo folder. Those there already are kept."""
    wanted = dict.fromkeys(it.fetch_from for it in source.records if it.fetch_from and (it.text or not need_text))
    if not wanted:
        return
    urls = {url: _path_for(url, basename(url_path(url) or "")) for url in wanted if isinstance(url, str)}
    if warn and urls and source.main_host:
        note(f"The photos come from {source.main_host}. Unlike other hosts, it may be on your private network.")
    targets = {store / path: url for url, path in urls.items()}
    failures = download_photos(targets, allow_hosts, source.main_host) if urls else {}
    extracted = _extract([photo for photo in wanted if isinstance(photo, Embedded)], store)
    paths: dict[object, str] = dict([*urls.items(), *extracted.items()])
    for record in source.records:
        if record.is_local:
            record.image = (source.images / record.image).as_posix()
        elif path := paths.get(record.fetch_from):
            if reason := failures.get(store / path):
                record.problem = f"cannot be downloaded: {reason}"
            else:
                record.image, record.fetch_from = path, None
    source.images = store


def _extract(photos: list[Embedded], store: Path) -> dict[Embedded, str]:
    by_column: dict[tuple[Path, str], dict[int, Embedded]] = defaultdict(dict)
    for photo in photos:
        by_column[photo.file, photo.column][photo.row] = photo
    paths: dict[Embedded, str] = {}
    for (file, column), by_row in by_column.items():
        digest = file_digest(file)
        paths |= {photo: _path_for([digest, column, row], photo.name) for row, photo in by_row.items()}
        with progress("Unpacking photos", len(by_row)) as advance:
            for row, content in embedded_photos(file, column):
                if row in by_row and not (target := store / paths[by_row[row]]).exists():
                    with replacing(target) as partial:
                        partial.write_bytes(content)
                advance(row in by_row)
    return paths


def _path_for(identity: object, name: str) -> str:
    """A folder for each photo, because many may be called default.jpg. The data has no say in where it lies."""
    safe = regex.sub(r"[^\w.() -]", "_", name)[-50:].strip(". ")
    return f"{value_digest(identity)[:20]}/{safe or 'photo'}"
