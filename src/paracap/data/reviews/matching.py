"""Find what the log says of the items of a sheet or a folder."""

from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path

from paracap.core.files import file_digest
from paracap.data.fetching import PhotoStore
from paracap.data.item_tables import fields_differ, photo_problems
from paracap.data.listing import ListedItem
from paracap.data.reviews.entries import Decision, ItemKey
from paracap.data.reviews.log import ReviewLog


def item_key(item: ListedItem, store: PhotoStore) -> ItemKey:
    """It fetches and hashes the main photo. Raises OSError if that cannot be had."""
    store.fetch(item.photos[:1])
    if problem := photo_problems(item.photos[:1]):
        raise OSError(problem)
    return ItemKey(item.name, file_digest(Path(item.photos[0].image)), item.is_alt)


def item_keys(items: Iterable[ListedItem], names: Container[str], store: PhotoStore) -> dict[ListedItem, ItemKey]:
    """Of those that have one of these names, and whose main photo can be had. No other photo is fetched or hashed."""
    named, keys = [item for item in items if item.name in names], {}
    store.fetch(item.photos[0] for item in named)
    for item in named:
        with suppress(OSError):
            keys[item] = item_key(item, store)
    return keys


def current_decisions(items: Iterable[ListedItem], log: ReviewLog, store: PhotoStore) -> dict[ListedItem, Decision]:
    """Of those items that have one."""
    keys = item_keys(items, {decision.item for decision in log.decisions()}, store)
    return {item: decision for item, key in keys.items() if (decision := log.decision(key))}


def fits(item: ListedItem, decision: Decision) -> bool:
    """With no id, only its fields tell an item from another product that has the same photo."""
    return item.has_id or not fields_differ([item.fields, decision.fields])
