"""Turn reviewers' decisions into data. An approval or an edit is its item's text, in place of those in the data."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from posixpath import basename

from paracap.core.files import file_digest, value_digest
from paracap.core.items import Item, Status, own_fields
from paracap.core.workspace import Workspace
from paracap.data.drafts import checksum
from paracap.data.item_tables import fields_differ
from paracap.data.names import is_photo_name, url_path
from paracap.data.photo_index import key_of
from paracap.data.readers.headings import heading_key
from paracap.data.records import Issue, Record, Source
from paracap.data.reviews.entries import Decision
from paracap.data.reviews.log import ReviewLog


@dataclass(eq=False)
class _Product:
    """A product or a lone photo, from the data or from a review."""

    records: list[Record]
    ids: frozenset[str]  # Empty if it is known only by its photo.
    decision: Decision | None = None

    @property
    def fields(self) -> Mapping[str, str]:
        """With no id, only these tell it from another product that has the same photo."""
        known = self.records[0] if self.records else self.decision
        return (known and known.fields) or {}


def training_log(workspace: Workspace) -> ReviewLog:
    """An experiment's copy of the workspace has its own, so that experiments that were queued together compare."""
    return ReviewLog(Workspace(workspace.root, workspace.root))


def reviews_digest(log: ReviewLog) -> str | None:
    """It changes with every entry that could change the data, even one that is then undone. None if there is none."""
    with_text = [entries for entries in log.entries().values() if any(map(_gives_text, entries))]
    return value_digest(sorted(it.model_dump_json() for entries in with_text for it in entries)) if with_text else None


def apply_reviews(source: Source, log: ReviewLog) -> int:
    """Change `source`, whose photos are fetched but not yet checked. Returns how many decisions give a text."""
    _note_approved_drafts(source, log)
    kinds, count = {record.is_alt for record in source.records} or {False}, 0
    with_text = list(filter(_gives_text, log.decisions()))
    for is_alt, kind in ((False, "descriptions"), (True, "alt texts")):
        decisions = [it for it in with_text if it.is_alt == is_alt]
        if decisions and is_alt in kinds:
            _apply(decisions, _products(source, is_alt), source, log)
            count += len(decisions)
        elif decisions:
            source.skipped.append(Issue(log.file.name, f"its {kind} ({len(decisions):,}), since the data has none"))
    return count


def with_portable_paths(items: list[Item], images: Path, workspace: Workspace) -> tuple[list[Item], Path]:
    """Name the kept photos so that they move with the workspace. Also returns the folder that all names start from."""
    kept = training_log(workspace).photo_folder
    if not any(photo.image.startswith(f"{kept}/") for item in items for photo in item.photos):
        return items, images
    # From a folder elsewhere, or behind a link, no relative path keeps leading into the workspace.
    folder = images if images == images.resolve() and images.is_relative_to(workspace.root) else workspace.root
    prefix = Path() if folder == images else Path(workspace.relative(images))

    def stored(name: str) -> str:
        return (Path(os.path.relpath(name, folder)) if name.startswith(f"{kept}/") else prefix / name).as_posix()

    moved = [
        replace(item, id=stored(item.id), photos=tuple(replace(it, image=stored(it.image)) for it in item.photos))
        for item in items
    ]
    return moved, folder


def _gives_text(entry: Decision) -> bool:
    return entry.action in ("approve", "edit") and bool(entry.text.strip())


def _status(decision: Decision) -> Status:
    if decision.model is None:
        return "written"
    is_unchanged = decision.action == "approve" or checksum(decision.text) == checksum(decision.draft)
    return "approved" if is_unchanged else "edited"


def _note_approved_drafts(source: Source, log: ReviewLog) -> None:
    """Even one that was undone may have reached the shop, and come back in its export under a new photo or name."""
    for key, entries in log.entries().items():
        for entry in (it for it in entries if _gives_text(it) and _status(it) == "approved"):
            for name in (key.digest, key_of(key.name), key_of(basename(url_path(key.name) or key.name))):
                source.approved.setdefault(name, set()).add(checksum(entry.text))


def _apply(decisions: Sequence[Decision], products: list[_Product], source: Source, log: ReviewLog) -> None:
    added = _match(decisions, products, source.images, log)
    replaced = {record for product in products if product.decision for record in product.records}
    source.records = [record for record in source.records if record not in replaced]
    source.records += _decided_records([*products, *added], source.fields, log)


def _products(source: Source, is_alt: bool) -> list[_Product]:
    rows: dict[str | Record, list[Record]] = defaultdict(list)
    for record in (it for it in source.records if it.is_alt == is_alt):
        rows[record.item or record].append(record)
    ids = (frozenset(id_ for record in own for id_ in source.ids.get(record.origin, ())) for own in rows.values())
    return list(map(_Product, rows.values(), ids))


def _match(decisions: Sequence[Decision], products: list[_Product], images: Path, log: ReviewLog) -> list[_Product]:
    """Give each product the latest decision on it. Returns the products that the data lacks."""
    by_photo = _by_main_photo(products, images, (log.photo_folder / it.photos[0] for it in decisions))
    # A photo behind a URL is not fetched while its row is blank, so only its name can tell.
    unfetched = {
        name: product
        for product in products
        if not ((first := product.records[0]).text or first.is_local)
        for name in product.ids or [key_of(first.written_as)]
    }
    added = []
    for decision in decisions:
        name, alike = key_of(decision.item), by_photo[decision.key.digest]
        ids = frozenset([] if is_photo_name(decision.item) or url_path(decision.item) else [name])
        own = [unfetched[name]] if name in unfetched else _same_item(ids, alike)
        if not (own := [it for it in own if it.ids or not fields_differ([it.fields, decision.fields])]):
            added += (own := [_Product([], ids)])
            alike += own
        for product in own:
            product.decision, product.ids = decision, product.ids or ids
    return added


def _by_main_photo(products: list[_Product], images: Path, sought: Iterable[Path]) -> dict[str, list[_Product]]:
    """Only files of a sought photo's size are read, since most of a large catalogue may be waiting for texts."""
    sizes, found = {photo.stat().st_size for photo in sought if photo.exists()}, defaultdict(list)
    for product in products:
        main = next((record for record in product.records if not record.is_shared), None)
        with suppress(OSError):  # The check of its row says what is wrong.
            if main and main.is_local and (images / main.image).stat().st_size in sizes:
                found[file_digest(images / main.image)].append(product)
    return found


def _same_item(ids: frozenset[str], alike: list[_Product]) -> list[_Product]:
    """Those with one main photo are one item, whatever the photo is called, unless their ids tell them apart."""
    if not ids and len({product.ids for product in alike if product.ids}) <= 1:
        return alike
    return [product for product in alike if product.ids & ids or not product.ids]


def _decided_records(products: Iterable[_Product], fields: Sequence[str], log: ReviewLog) -> Iterator[Record]:
    """The data's row keeps its photos, fields, split and group. A photo with several captions gets one text."""
    seen = set()
    for product in products:
        if not (decision := product.decision):
            continue
        status, known = _status(decision), {heading_key(name): it for name, it in own_fields(decision.fields).items()}
        reviewed_fields = {name: value for name in fields if (value := known.get(heading_key(name)))}
        has_photos = any(record.is_local for record in product.records)
        for record in product.records if has_photos else _kept_records(decision, product.records, log):
            if (key := (decision.id, record.image, record.split, record.group)) not in seen:
                seen.add(key)
                yield replace(
                    record,
                    text=decision.text,
                    is_alt=decision.is_alt,
                    fields=record.fields or reviewed_fields or None,
                    author=decision.reviewer,
                    model=decision.model,
                    status=status,
                    draft=decision.draft if status == "edited" else None,
                    item=f"{log.file.name}, {decision.id}",
                )


def _kept_records(decision: Decision, rows: list[Record], log: ReviewLog) -> list[Record]:
    """`rows` are the data's for this item, if it has any."""
    # The group is the one that the readers give, so that the item stays in its split once the data has it.
    group = decision.item if len(decision.photos) > 1 else None
    row = rows[0] if rows else Record("", "", f"{log.file.name}, {decision.item:.80}", group=group)
    return [
        Record((log.photo_folder / name).as_posix(), "", row.origin, row.split, row.group, row.fields)
        for name in decision.photos
    ]
