"""Open every photo once, before any long work, and set aside the rows that cannot be used."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from paracap.data.records import Fault, Record, Source
from paracap.errors import ParacapError, first_few
from paracap.files import file_digest
from paracap.images import UnreadablePhotoError, open_photo
from paracap.progress import progress

MAX_FAULT_SHARE = 0.05


@dataclass(frozen=True)
class Checked:
    by_content: dict[str, list[Record]]  # Byte-identical files are one photo, under their SHA-256.
    faults: list[Fault]
    absent: int  # Rows of a partial data set whose photos were not fetched.


def check(source: Source) -> Checked:
    records = source.records
    if source.may_be_partial:
        records = [record for record in records if (source.images / record.image).exists()]
    names = list(dict.fromkeys(record.image for record in records))
    inspected: dict[str, str | UnreadablePhotoError] = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool, progress("Checking photos", len(names)) as advance:
        for name, outcome in zip(names, pool.map(lambda name: _inspect(source.images, name), names), strict=True):
            inspected[name] = outcome
            advance(1)

    by_content: dict[str, list[Record]] = {}
    faults = list(source.faults)
    for record in records:
        outcome = inspected[record.image]
        if isinstance(outcome, UnreadablePhotoError):
            faults.append(Fault(record.origin, f"the photo {record.image} cannot be read: {outcome.reason}"))
        elif not record.text.strip():
            faults.append(Fault(record.origin, f"the text for {record.image} is empty"))
        else:
            by_content.setdefault(outcome, []).append(record)
    _require_enough(source.images, faults, rows=len(records) + len(source.faults))
    return Checked(by_content, faults, absent=len(source.records) - len(records))


def list_faults(faults: Sequence[Fault]) -> str:
    return "  " + first_few(faults, separator="\n  ")


def _inspect(folder: Path, name: str) -> str | UnreadablePhotoError:
    path = Path(os.path.normpath(folder.absolute() / name))
    if not path.is_relative_to(os.path.normpath(folder.absolute())):
        return UnreadablePhotoError(name, "it lies outside the photo folder")
    try:
        open_photo(path)
    except UnreadablePhotoError as error:
        return error
    return file_digest(path)


def _require_enough(images: Path, faults: list[Fault], rows: int) -> None:
    mend = f"Photos were looked for in {images}; set data.images if they are elsewhere."
    if rows == 0:
        raise ParacapError("The data has no row with both a photo and a text.", mend)
    if len(faults) > MAX_FAULT_SHARE * rows:
        raise ParacapError(
            f"{len(faults):,} of {rows:,} rows cannot be used, which is more than {MAX_FAULT_SHARE:.0%}:\n"
            + list_faults(faults),
            f"Mend or remove those rows. {mend}",
        )
