"""Find the rows that must share a split: those of one named group, or with near-duplicate photos or texts."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from paracap.data.checks import Checked
from paracap.data.duplicates.index import clusters
from paracap.data.duplicates.photos import Appearance, cluster_photos
from paracap.data.duplicates.texts import cluster_texts
from paracap.data.records import Record

# A photo in more named groups than this is a size chart or a logo, and says nothing about how they are related.
MAX_GROUPS_A_PHOTO = 5


class Row(NamedTuple):
    record: Record
    digest: str
    appearance: Appearance


def group_rows(checked: Checked) -> list[list[Row]]:
    rows = [
        Row(record, digest, checked.appearances[digest])
        for digest, records in checked.by_content.items()
        for record in records
    ]
    fingerprints = [it.fingerprint for it in checked.appearances.values()]
    photo_of = dict(zip(checked.appearances, cluster_photos(fingerprints).tolist(), strict=True))
    widely_shared = {
        digest: records[0].group
        for digest, records in checked.by_content.items()
        if len({record.group for record in records if record.group}) > MAX_GROUPS_A_PHOTO
    }

    def photo_key(row: Row) -> int | None:
        """A widely shared photo stays with the group that named it first."""
        is_borrowed = row.digest in widely_shared and row.record.group not in (None, widely_shared[row.digest])
        return None if is_borrowed else photo_of[row.digest]

    links = [
        *_links(row.record.group for row in rows),
        *_links(map(photo_key, rows)),
        *_links(cluster_texts(row.record.text for row in rows).tolist()),
    ]
    groups = defaultdict(list)
    for label, row in zip(clusters(len(rows), np.array(links, np.intp).reshape(-1, 2)).tolist(), rows, strict=True):
        groups[label].append(row)
    return list(groups.values())


def _links(keys: Iterable[Hashable | None]) -> Iterator[tuple[int, int]]:
    """Each row, paired with the first that has its key."""
    first: dict[Hashable, int] = {}
    for row, key in enumerate(keys):
        if key is not None and first.setdefault(key, row) != row:
            yield first[key], row
