"""Make files of the photos that a data set links to or holds in its cells."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from posixpath import basename

import regex

from paracap.core.files import file_digest, replacing, value_digest
from paracap.core.progress import progress
from paracap.data.download import download_items
from paracap.data.names import url_path
from paracap.data.readers.parquet import embedded_photos
from paracap.data.records import Embedded, Source


def fetch_photos(source: Source, store: Path) -> Source:
    """The source with `store` as its photo folder, if it has photos to fetch. Those there already are kept."""
    wanted = dict.fromkeys(record.fetch_from for record in source.records if record.fetch_from and record.text)
    if not wanted:
        return source
    urls = {url: _place(url, basename(url_path(url) or "")) for url in wanted if isinstance(url, str)}
    failures = download_items({store / place: url for url, place in urls.items()}) if urls else {}
    extracted = _extract([photo for photo in wanted if isinstance(photo, Embedded)], store)
    places: dict[object, str] = dict([*urls.items(), *extracted.items()])

    records = []
    for record in source.records:
        if record.fetch_from not in places:
            is_local = record.fetch_from is None and record.problem is None
            records.append(replace(record, image=(source.images / record.image).as_posix()) if is_local else record)
        elif reason := failures.get(store / places[record.fetch_from]):
            records.append(replace(record, problem=f"cannot be downloaded: {reason}"))
        else:
            records.append(replace(record, image=places[record.fetch_from], fetch_from=None))
    return replace(source, records=records, images=store)


def _extract(photos: list[Embedded], store: Path) -> dict[Embedded, str]:
    by_column: dict[tuple[Path, str], dict[int, Embedded]] = defaultdict(dict)
    for photo in photos:
        by_column[photo.file, photo.column][photo.row] = photo
    places: dict[Embedded, str] = {}
    for (file, column), by_row in by_column.items():
        digest = file_digest(file)
        places |= {photo: _place([digest, column, row], photo.name) for row, photo in by_row.items()}
        with progress("Unpacking photos", len(by_row)) as advance:
            for row, content in embedded_photos(file, column):
                if row in by_row and not (target := store / places[by_row[row]]).exists():
                    with replacing(target) as draft:
                        draft.write_bytes(content)
                advance(row in by_row)
    return places


def _place(identity: object, name: str) -> str:
    """A folder for each photo, because many may be called default.jpg. The data has no say in where it lies."""
    safe = regex.sub(r"[^\w.() -]", "_", name)[-50:].strip(". ")
    return f"{value_digest(identity)[:20]}/{safe or 'photo'}"
