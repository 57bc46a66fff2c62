"""Show items to reviewers, and log what they decide. Threads may share it, and other processes its log."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from itertools import chain, islice, pairwise

from paracap.core.errors import ParacapError
from paracap.core.workspace import Workspace
from paracap.data.fetching import PhotoStore
from paracap.data.listing import ListedItem, Listing
from paracap.data.names import fold
from paracap.data.reviews import Action, ConflictError, Decision, ItemKey, ReviewLog
from paracap.data.reviews.matching import current_decisions, item_key
from paracap.inference.inputs import MOST_PHOTOS
from paracap.review.drafter import Drafter
from paracap.review.order import is_sampled
from paracap.review.photos import keep_photos, preview, readable_photo
from paracap.review.queue import ReviewQueue
from paracap.review.schemas import ChangeRequest, DecisionRequest, ItemDetail, ItemSummary, Progress, Sentence, Status
from paracap.review.source import is_outdated, is_waiting
from paracap.text.sentences import split_sentences

MOST_FOUND = 30
DECIDED: dict[Action, Status] = {"approve": "approved", "edit": "edited", "reject": "rejected"}


class NoSuchItemError(ParacapError):
    """It is not in this sheet, or its photo cannot be had."""


class ReviewService:
    def __init__(self, workspace: Workspace, listing: Listing, store: PhotoStore, drafter: Drafter) -> None:
        self.log, self._workspace = ReviewLog(workspace), workspace
        self._store, self._drafter, self._left_out = store, drafter, len(listing.issues)
        self._ids = {item: _id_of(item) for item in listing.items}
        self._items = {id_: item for item, id_ in self._ids.items()}
        self._queue = ReviewQueue(drafter)
        self._decided: dict[ListedItem, Decision] = {}  # Less those that are outdated.
        decisions = current_decisions(listing.items, self.log, store)
        for item in listing.items:
            self._update(item, decisions.get(item))
        # Whether these wait is known only once they are drafted.
        self._redrafted = {item: it.key for item, it in decisions.items() if item in self._queue.waiting}
        drafter.add(self._queue.waiting, decisions)

    def progress(self) -> Progress:
        waiting, drafter = self._queue.waiting, self._drafter
        for item in self._redrafted.copy():
            if item in drafter.scored and (key := self._redrafted.pop(item, None)):
                self._update(item, self.log.decision(key))
        return Progress(
            waiting=len(waiting) - len(waiting.intersection(drafter.unusable.copy())),
            decided=len(self._decided),
            left_out=self._left_out + len(drafter.unusable),
            is_drafting=drafter.is_busy,
            model=drafter.model,
            failure=drafter.failure,
        )

    def next(self, page: str, skipped: Iterable[str] = ()) -> ItemDetail | None:
        """Lease the next waiting item to this page. None if there is none for it now."""
        skipped_items = self._items_with(skipped)
        while item := self._queue.take(page, skipped_items):
            try:
                shown = self._show(item, item in self._drafter.sample)
            except NoSuchItemError as error:
                self._drafter.leave_out(item, error.cause)
                continue
            if shown.status == "waiting":  # Another process may have decided on it.
                return shown
        return None

    def upcoming(self, skipped: Iterable[str]) -> list[str]:
        return [self._ids[item] for item in self._queue.upcoming(self._items_with(skipped))]

    def open(self, page: str, id_: str, sampled: bool = False) -> ItemDetail:
        self._queue.hold(page, item := self._item(id_))
        return self._show(item, sampled)

    def hold(self, page: str, id_: str | None) -> None:
        self._queue.hold(page, self._items.get(id_ or ""))

    def search(self, query: str) -> list[ItemSummary]:
        """The items that have all of its words: any of that very name, the last decided, and then the sheet's order."""
        words, decided = fold(query).split(), self._decided.copy()
        named = (item for item in self._ids if item.label.casefold() == query.strip().casefold())
        latest = sorted(decided, key=lambda item: decided[item].time, reverse=True)

        def matches(item: ListedItem) -> bool:
            said = fold(" ".join([item.label, *item.fields.values(), *item.texts, self._text(item, decided.get(item))]))
            return all(word in said for word in words)

        found = islice(filter(matches, chain(latest, (it for it in self._ids if it not in decided))), MOST_FOUND)
        return [self._summary(item, decided.get(item)) for item in dict.fromkeys(chain(named, found))][:MOST_FOUND]

    def photo(self, id_: str, number: int) -> bytes:
        item = self._item(id_)
        if file := readable_photo(item, number, self._store):
            return preview(file)
        raise NoSuchItemError(f"That photo of {item.label} cannot be read.", "Check its file or its address.")

    def decide(self, request: DecisionRequest) -> None:
        """It is on the disk when this returns."""
        item, key = self._unchanged_item(request)
        action = _action(request)
        if not (photos := keep_photos(item, key, self._store, self.log)):
            raise NoSuchItemError(f"The photo of {item.label} cannot be read.", "Check its file.")
        self.log.append(
            Decision(
                id=request.id,
                reviewer=request.reviewer,
                action=action,
                item=item.name,
                photos=photos,
                fields=dict(item.fields),
                is_alt=item.is_alt,
                model=request.model,
                draft=request.draft,
                text={"approve": request.draft, "edit": request.text.strip()}.get(action, ""),
                sampled=request.sampled and is_sampled(item.label),
                follows=request.follows,
            )
        )
        self._update(item, self.log.decision(key))

    def erase(self, request: ChangeRequest) -> list[str]:
        """Returns sentences on the copies that may remain."""
        from paracap.pipeline.reviews import erase_item  # The page should not wait for DVC to load.

        item, key = self._unchanged_item(request)
        self.log.refresh()
        if self.log.last_id(key) not in (request.follows, None):
            raise ConflictError(f"Someone has decided on {item.label} meanwhile.", "Look at it again.")
        remarks = erase_item(self._workspace, self.log, key)
        self._update(item, None)
        self._queue.waiting.discard(item)  # Showing it would fetch its photo again.
        return remarks

    def _show(self, item: ListedItem, sampled: bool) -> ItemDetail:
        key = self._key(item)
        self.log.refresh()
        # Read first, so that an entry which lands in between is a conflict, and not overwritten unseen.
        follows, standing = self.log.last_id(key), self.log.decision(key)
        decision, scored = self._update(item, standing), self._drafter.scored.get(item)
        summary = self._summary(item, decision)
        if decision:
            model, draft, sampled = decision.model, decision.draft, decision.sampled
        else:
            model, draft = None if item.texts else item.model or self._drafter.model, summary.text
            sampled = sampled and not standing
        if is_unscored := summary.status == "waiting" and not scored:
            if problem := self._drafter.unusable.get(item):
                raise NoSuchItemError(f"{item.label} is left out: {problem}.", "Fix that, and start the review again.")
            self._drafter.prioritize(item)
        return ItemDetail(
            **dict(summary),
            digest=key.digest,
            photos=min(len(item.photos), MOST_PHOTOS),
            is_ready=not is_unscored,
            sentences=_sentences(summary.text, scored.supports if scored and scored.draft == summary.text else ()),
            other_texts=[] if decision else [*item.texts[1:], *([standing.text] if standing and standing.text else [])],
            model=model,
            draft=draft,
            reviewer=decision and decision.reviewer,
            time=decision and decision.time,
            sampled=sampled,
            follows=follows,
        )

    def _summary(self, item: ListedItem, decision: Decision | None) -> ItemSummary:
        status = DECIDED[decision.action] if decision else "written" if item.texts else "waiting"
        fields, text = list(item.fields.items()), self._text(item, decision)
        return ItemSummary(id=self._ids[item], name=item.label, fields=fields, status=status, text=text)

    def _text(self, item: ListedItem, decision: Decision | None) -> str:
        if decision:
            return decision.text if decision.action == "edit" else decision.draft
        scored = self._drafter.scored.get(item)
        return item.texts[0] if item.texts else item.draft or (scored.draft if scored else "")

    def _update(self, item: ListedItem, decision: Decision | None) -> Decision | None:
        """Count the item as waiting or decided. Returns the decision if it bears on what the item says today."""
        if is_waiting(item, decision, self.log, self._drafter):
            self._queue.waiting.add(item)
            decision = None
        else:
            self._queue.waiting.discard(item)
        if decision is None or is_outdated(item, decision, self.log):
            self._decided.pop(item, None)
            return None
        self._decided[item] = decision
        return decision

    def _item(self, id_: str) -> ListedItem:
        if id_ not in self._items:
            raise NoSuchItemError("That item is not among those being reviewed now.", "Go on to the next.")
        return self._items[id_]

    def _items_with(self, ids: Iterable[str]) -> set[ListedItem]:
        return {self._items[id_] for id_ in ids if id_ in self._items}

    def _key(self, item: ListedItem) -> ItemKey:
        try:
            return item_key(item, self._store)
        except OSError as error:
            cause = f"The photo of {item.label} cannot be had: {error.strerror or error}."
            raise NoSuchItemError(cause, "Check its file or its address.") from None

    def _unchanged_item(self, request: ChangeRequest) -> tuple[ListedItem, ItemKey]:
        if (key := self._key(item := self._item(request.item))).digest != request.digest:
            raise ConflictError(f"The photo of {item.label} has been replaced meanwhile.", "Look at it again.")
        return item, key


def _id_of(item: ListedItem) -> str:
    """The same after a restart, and for a filled copy of the sheet."""
    return hashlib.sha256(ascii(item.identity).encode()).hexdigest()[:20]


def _action(request: DecisionRequest) -> Action:
    """A text that was typed back to the draft is an approval, since it is still the model's."""
    is_draft = request.text.split() == request.draft.split()
    if request.action == "undo":
        return "undo"
    if request.action == "reject" and not request.model:
        raise ParacapError("A person wrote this text, and only a draft can be rejected.", "Edit it instead.")
    if request.action == "reject":
        return "reject"
    if not request.text.strip():
        raise ParacapError("The text is empty.", "Write one, or reject the draft.")
    return "approve" if request.model and is_draft else "edit"


def _sentences(text: str, supports: Sequence[float]) -> list[Sentence]:
    starts, end = [], 0
    for sentence in split_sentences(text):
        found = re.compile(r"\s+".join(map(re.escape, sentence.split()))).search(text, end)
        assert found
        starts.append(found.start())
        end = found.end()
    parts = [text[start:stop] for start, stop in pairwise([0, *starts[1:], len(text)])] if text else []
    return [Sentence(text=part, support=supports[at] if supports else None) for at, part in enumerate(parts)]
