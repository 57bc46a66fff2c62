"""What the log and its backup say together about each item."""

from collections.abc import Iterable

from paracap.data.reviews.entries import Decision, Entry, Erasure, ItemKey
from paracap.data.reviews.journal import Journal


class Index:
    """An id counts once, however many copies of its entry there are."""

    def __init__(self, log: Journal[Entry], backup: Journal[Entry]) -> None:
        self._log, self._backup = log, backup
        self._lists, self._counts = (log.entries, backup.entries), (0, 0)
        erasures = (entry for entry in (*log.entries, *backup.entries) if isinstance(entry, Erasure))
        self.erased = {id_ for erasure in erasures for id_ in erasure.erased}
        self.decisions: dict[str, Decision] = {}
        self.by_item: dict[ItemKey, tuple[Decision, ...]] = {}
        self.lost: dict[str, Entry] = {}  # Only the backup has these.
        self.remnants: list[Decision] = []  # They are erased, but a file still has them.
        self._logged: set[str] = set()
        self.catch_up()

    def catch_up(self) -> bool:
        """False if that cannot be done, because a file was replaced or an item erased."""
        log, backup = self._log.entries, self._backup.entries
        if log is not self._lists[0] or backup is not self._lists[1]:
            return False
        logged, backed_up = log[self._counts[0] :], backup[self._counts[1] :]
        if any(isinstance(it, Erasure) and not self.erased.issuperset(it.erased) for it in (*logged, *backed_up)):
            return False
        self._counts = len(log), len(backup)
        for entry in logged:
            self._logged.add(entry.id)
            self.lost.pop(entry.id, None)
        self.lost |= {it.id: it for it in backed_up if it.id not in self._logged and it.id not in self.erased}
        for entry in (*logged, *backed_up):
            if isinstance(entry, Decision) and entry.id in self.erased:
                self.remnants.append(entry)
            elif isinstance(entry, Decision) and entry.id not in self.decisions:
                self._add(entry)
        return True

    def _add(self, entry: Decision) -> None:
        earlier = self.by_item.get(key := entry.key, ())
        entries = (*earlier, entry)
        if earlier and entry.follows != earlier[-1].id:  # Two clones have each decided, and only the clock orders them.
            entries = tuple(sorted(entries, key=lambda it: it.time))
        self.decisions[entry.id], self.by_item[key] = entry, entries


def not_undone(entries: Iterable[Decision]) -> list[Decision]:
    standing: list[Decision] = []
    for entry in entries:
        if entry.action != "undo":
            standing.append(entry)
        elif standing:  # Another clone's decision may have come between an undo and the one that it follows.
            standing.remove(next((it for it in standing if it.id == entry.follows), standing[-1]))
    return standing
