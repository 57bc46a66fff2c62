"""Open every photo once, before any long work, and reject the rows that cannot be used."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename

from paracap.core.environment import usable_cpus
from paracap.core.errors import ParacapError, first_few
from paracap.core.escape import printable
from paracap.core.files import file_digest
from paracap.core.images import UnreadablePhotoError, open_photo
from paracap.core.items import Item
from paracap.core.progress import progress
from paracap.data.drafts import checksum
from paracap.data.duplicates import PhotoHashes, hash_photo
from paracap.data.limits import text_problem
from paracap.data.locating import NOT_DOWNLOADED, NOT_FOUND, SAME_NAME
from paracap.data.names import url_path
from paracap.data.photo_index import key_of
from paracap.data.records import Issue, Record, Source
from paracap.data.shared import shared_records
from paracap.text.words import split_words

# Photos are handed to the threads this many at a time, which bounds the memory and lets Ctrl-C through.
BATCH_PHOTOS = 256


@dataclass(frozen=True)
class Checked:
    # The usable records, by their photo's SHA-256: byte-identical files are one photo.
    by_digest: dict[str, list[Record]] = field(default_factory=dict)
    hashes: dict[str, PhotoHashes] = field(default_factory=dict)  # Under the same keys.
    usable: list[Record] = field(default_factory=list)  # The same records, in the data's order.
    rejected: list[Issue] = field(default_factory=list)
    without_text: list[Issue] = field(default_factory=list)  # No error: the photo is waiting for its description.
    absent: list[Record] = field(default_factory=list)  # No error either: a published set was fetched in part.
    shared: list[Record] = field(default_factory=list)  # Nor these: their photo is a size chart or the like.
    only_shared: list[Record] = field(default_factory=list)  # One of those for each item that has no other photo.
    unpaired: list[Record] = field(default_factory=list)  # The sound texts that are left with no photo.


def check(source: Source) -> Checked:
    wanted = (it.image for it in source.records if it.text.strip() and not (it.problem or it.is_shared))
    inspected = dict(_inspect_all(source.images, list(dict.fromkeys(wanted))))
    checked = Checked(rejected=list(source.rejected))
    sound, hashes, waiting = list[Record](), dict[str, PhotoHashes](), dict[str | Record, Issue]()
    for record in source.records:
        if record.may_be_absent and record.problem == NOT_FOUND:
            checked.absent.append(record)
        elif not record.text.strip():
            waiting.setdefault(record.item or record, Issue(record.origin, f"the text for {record.image} is empty"))
        elif record.is_shared:
            checked.shared.append(record)
        elif problem := _photo_problem(record, source) or _text_problem(record):
            checked.rejected.append(Issue(record.origin, problem))
        elif isinstance(outcome := inspected[record.image], str):
            checked.rejected.append(Issue(record.origin, f"the photo {record.image} cannot be read: {outcome}"))
        else:
            record.digest, hashes[record.digest] = outcome
            sound.append(record)
    checked.without_text.extend(waiting.values())
    _mark_approved(source)

    shared = shared_records(sound, {digest: it.fingerprint for digest, it in hashes.items()})
    for record in sound:
        if record in shared:
            checked.shared.append(record)
        else:
            checked.usable.append(record)
            checked.by_digest.setdefault(record.digest, []).append(record)
            checked.hashes[record.digest] = hashes[record.digest]
    pictured = {it.item for it in source.records if it.item and not (it.is_shared or it in shared)}
    checked.only_shared.extend({it.item or it: it for it in checked.shared if it.item not in pictured}.values())

    no_photo = checked.absent + checked.only_shared + source.unpaired
    checked.unpaired.extend(it for it in no_photo if it.text.strip() and not _text_problem(it))
    checked.rejected.extend(Issue(it.origin, problem) for it in source.unpaired if (problem := _text_problem(it)))
    return checked


def require_downloaded(source: Source) -> None:
    """A shop's export names every photo by its URL, which is one thing to fix and no fault of each row."""
    if {record.problem for record in source.records if not record.is_shared} == {NOT_DOWNLOADED}:
        raise ParacapError(
            printable(f"The photos are URLs, such as {source.records[0].image[:300]}, and none is in {source.images}."),
            f"Fetch them with --set data.download=true{_trust_warning(source)},"
            " or name their folder: --images, or data.images.",
        )


def require_photos(source: Source) -> None:
    """What can be told without opening a photo: that not one of them was found."""
    require_downloaded(source)
    if all(record.problem for record in source.records):
        issues = [Issue(record.origin, _photo_problem(record, source)) for record in source.records] + source.rejected
        listing = f":\n{list_issues(issues)}" if issues else "."
        raise ParacapError(f"No row of the data leads to a photo{listing}", _where(source.images))


def require_enough(checked: Checked, images: Path, max_bad_share: float) -> None:
    bad, rows = len(checked.rejected), len(checked.rejected) + len(checked.usable)
    if bad > max_bad_share * rows:
        items = [record.item for record in checked.usable if record.item]
        counted = "photos" if len(set(items)) < len(items) else "texts"
        raise ParacapError(
            f"{bad:,} of {rows:,} {counted} cannot be used, which is more than {max_bad_share * 100:g}%:\n"
            + list_issues(checked.rejected),
            f"Fix or remove those rows, or raise data.max_bad_share. {_where(images)}",
        )
    if not checked.usable:
        raise ParacapError("The data has no row with both a photo and a text.", f"Add some. {_where(images)}")


def find_duplicates(checked: Checked) -> Iterator[Issue]:
    """Copies of a photo under another name, and texts that a photo has twice. Both are kept."""
    repeated = set[tuple[str, str]]()  # An item's text is named once, and not for each of its photos.
    for records in checked.by_digest.values():
        first, names = records[0], {records[0].image}
        by_text: dict[str, Record] = {}
        for record in records:
            earlier = by_text.setdefault(" ".join(record.text.split()), record)
            if record.image not in names:
                names.add(record.image)
                yield Issue(record.origin, f"{record.image} is a duplicate of {first.image} ({first.origin})")
            elif earlier is not record and (pair := (record.item or record.origin, record.text)) not in repeated:
                repeated.add(pair)
                yield Issue(record.origin, f"the text for {record.image} is a duplicate of {earlier.origin}")


def describe_shared(checked: Checked) -> str:
    """Blank if no photo is shared."""
    names = {it.digest or it.image: basename(url_path(it.image) or it.image) for it in reversed(checked.shared)}
    listing = printable(first_few(sorted(set(names.values()))))
    said = f"Left out, as photos that many items share or that stand for none: {listing}." if names else ""
    return said + f" Items with no other photo: {len(checked.only_shared):,}." * bool(checked.only_shared)


def count_tokens(items: Iterable[Item]) -> tuple[list[int], Counter[str]]:
    """The texts' lengths, shortest first, and how often each token occurs."""
    lengths, counts = [], Counter[str]()
    for tokens in (split_words(text) for item in items for text in item.references):
        lengths.append(len(tokens))
        counts.update(tokens)
    return sorted(lengths), counts


def list_issues(issues: Sequence[Issue]) -> str:
    return "  " + first_few(issues, separator="\n  ")


def _mark_approved(source: Source) -> None:
    """The same words about another item are a person's, which the model learned."""
    records, found = [*source.records, *source.unpaired] if source.approved else [], set()
    for it in records:
        photo = key_of(basename(url_path(it.written_as) or it.written_as))
        names = source.approved.keys() & {it.origin, it.digest, photo, *source.ids.get(it.origin, ())}
        if any(checksum(it.text) in source.approved[name] for name in names):
            found.add((it.item or it, it.text))
    for record in records:
        if (record.item or record, record.text) in found:
            record.status, record.draft = "approved", None


def _where(images: Path) -> str:
    return f"Photos were looked for in {images}. If they are elsewhere, name their folder: --images, or data.images."


def _trust_warning(source: Source) -> str:
    return f" (which trusts {source.main_host}, even on your private network)" if source.main_host else ""


def _photo_problem(record: Record, source: Source) -> str:
    warning = _trust_warning(source) if record.problem in (NOT_DOWNLOADED, SAME_NAME) else ""
    return f"the photo {record.image[:300]} {record.problem}{warning}" if record.problem else ""


def _text_problem(record: Record) -> str:
    values = {"text": record.text, "photo's name": record.image, "author": record.author, "model": record.model}
    return text_problem([*values.items(), *(record.fields or {}).items()])


def _inspect_all(folder: Path, names: list[str]) -> Iterator[tuple[str, tuple[str, PhotoHashes] | str]]:
    with ThreadPoolExecutor(usable_cpus()) as pool, progress("Checking photos", len(names)) as advance:
        for start in range(0, len(names), BATCH_PHOTOS):
            batch = names[start : start + BATCH_PHOTOS]
            yield from zip(batch, pool.map(_inspect, [folder / name for name in batch]), strict=True)
            advance(len(batch))


def _inspect(path: Path) -> tuple[str, PhotoHashes] | str:
    """The photo's digest and hashes, or why it cannot be read."""
    try:
        photo = open_photo(path)
    except UnreadablePhotoError as error:
        return error.reason
    return file_digest(path), hash_photo(photo)
