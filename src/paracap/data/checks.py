"""Open every photo once, before any long work, and set aside the rows that cannot be used."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import regex

from paracap.core.environment import usable_cpus
from paracap.core.errors import ParacapError, first_few
from paracap.core.files import file_digest
from paracap.core.images import UnreadablePhotoError, open_photo
from paracap.core.progress import progress
from paracap.data.duplicates.photos import Appearance, appearance_of
from paracap.data.limits import MAX_TEXT_CHARACTERS
from paracap.data.locating import NOT_FOUND
from paracap.data.records import Fault, Record, Source

# Photos are handed to the threads this many at a time, which bounds the memory and lets Ctrl-C through.
BATCH_PHOTOS = 256

_HALF_A_CHARACTER = regex.compile(r"[\ud800-\udfff]")

# A photo's digest and appearance, or why it cannot be read.
Inspected = tuple[str, Appearance] | UnreadablePhotoError


@dataclass(frozen=True)
class Checked:
    usable: list[Record] = field(default_factory=list)  # In the data's order.
    # The same records. Byte-identical files are one photo, under their SHA-256.
    by_content: dict[str, list[Record]] = field(default_factory=dict)
    appearances: dict[str, Appearance] = field(default_factory=dict)  # Under the same keys.
    faults: list[Fault] = field(default_factory=list)
    without_text: list[Fault] = field(default_factory=list)  # No fault: the photo is waiting for its description.
    absent: list[Record] = field(default_factory=list)  # No fault either: a published set was fetched in part.
    unpaired: list[Record] = field(default_factory=list)  # The sound texts of those, and of rows that name no photo.


def check(source: Source) -> Checked:
    names = dict.fromkeys(record.image for record in source.records if record.text.strip() and not record.problem)
    inspected = dict(_inspect_all(source.images, list(names)))
    checked = Checked(faults=list(source.faults))
    for record in source.records:
        if record.may_be_absent and record.problem == NOT_FOUND:
            checked.absent.append(record)
        elif not record.text.strip():
            checked.without_text.append(Fault(record.origin, f"the text for {record.image} is empty"))
        elif problem := _problem(record):
            checked.faults.append(Fault(record.origin, problem))
        elif isinstance(outcome := inspected[record.image], UnreadablePhotoError):
            checked.faults.append(Fault(record.origin, f"the photo {record.image} cannot be read: {outcome.reason}"))
        else:
            digest, checked.appearances[digest] = outcome
            checked.usable.append(record)
            checked.by_content.setdefault(digest, []).append(record)
    checked.unpaired.extend(it for it in checked.absent if it.text.strip() and not _problem(replace(it, problem=None)))
    for record in source.unpaired:
        if problem := _problem(record):
            checked.faults.append(Fault(record.origin, problem))
        elif record.text.strip():
            checked.unpaired.append(record)
    return checked


def require_photos(source: Source) -> None:
    """What can be told without opening a photo: that not one of them was found."""
    if all(record.problem for record in source.records):
        faults = [Fault(record.origin, _problem(record) or "") for record in source.records]
        listing = f":\n{list_faults(faults + source.faults)}" if faults or source.faults else "."
        raise ParacapError(f"No row of the data leads to a photo{listing}", _where(source.images))


def require_enough(checked: Checked, images: Path, max_bad_share: float) -> None:
    bad, rows = len(checked.faults), len(checked.faults) + len(checked.usable)
    if bad > max_bad_share * rows:
        raise ParacapError(
            f"{bad:,} of {rows:,} texts cannot be used, which is more than {max_bad_share * 100:g}%:\n"
            + list_faults(checked.faults),
            f"Mend or remove those rows, or raise data.max_bad_share. {_where(images)}",
        )
    if not checked.usable:
        raise ParacapError("The data has no row with both a photo and a text.", f"Add some. {_where(images)}")


def find_duplicates(checked: Checked) -> Iterator[Fault]:
    """Copies of a photo under another name, and texts that a photo has twice. Both are kept."""
    for records in checked.by_content.values():
        first, names = records[0], {records[0].image}
        texts: dict[str, Record] = {}
        for record in records:
            if record.image not in names:
                names.add(record.image)
                yield Fault(record.origin, f"{record.image} is a duplicate of {first.image} ({first.origin})")
            elif (earlier := texts.get(" ".join(record.text.split()))) is not None:
                yield Fault(record.origin, f"the text for {record.image} is a duplicate of {earlier.origin}")
            texts.setdefault(" ".join(record.text.split()), record)


def list_faults(faults: Sequence[Fault]) -> str:
    return "  " + first_few(faults, separator="\n  ")


def _where(images: Path) -> str:
    return f"Photos were looked for in {images}. If they are elsewhere, name their folder: --images, or data.images."


def _problem(record: Record) -> str | None:
    if record.problem:
        return f"the photo {record.image[:300]} {record.problem}"
    if len(record.text) > MAX_TEXT_CHARACTERS:
        return f"its text has {len(record.text):,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}"
    if _HALF_A_CHARACTER.search(record.text + record.image):
        return "its text or its photo's name has a character that is not valid Unicode"
    return None


def _inspect_all(folder: Path, names: list[str]) -> Iterator[tuple[str, Inspected]]:
    with ThreadPoolExecutor(usable_cpus()) as pool, progress("Checking photos", len(names)) as advance:
        for start in range(0, len(names), BATCH_PHOTOS):
            batch = names[start : start + BATCH_PHOTOS]
            yield from zip(batch, pool.map(_inspect, [folder / name for name in batch]), strict=True)
            advance(len(batch))


def _inspect(path: Path) -> Inspected:
    try:
        photo = open_photo(path)
    except UnreadablePhotoError as error:
        # A new one, since the traceback of this one holds the pixels.
        return UnreadablePhotoError(path.name, error.reason)
    return file_digest(path), appearance_of(photo)
