"""Show items to reviewers, and log what they decide. Threads may share it, and other processes its log."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice, pairwise
from pathlib import Path

from paracap.core.errors import ParacapError
from paracap.core.images import UnreadablePhotoError
from paracap.core.workspace import Workspace
from paracap.data.fetching import PhotoStore
from paracap.data.listing import ListedItem, Listing, item_key, standing_decisions
from paracap.data.names import fold
from paracap.data.reviews import Action, ConflictError, Decision, ItemKey, ReviewLog
from paracap.inference.inputs import MOST_PHOTOS
from paracap.review.drafter import Drafter
from paracap.review.order import is_sampled
from paracap.review.previews import preview
from paracap.review.schemas import Change, Progress, Sentence, Shown, Status, Summary, Verdict
from paracap.review.source import is_waiting
from paracap.review.turns import Turns
from paracap.text.sentences import split_sentences

MOST_FOUND = 30
DECIDED: dict[Action, Status] = {"approve": "approved", "edit": "edited", "reject": "rejected"}


class NoSuchItemError(ParacapError):
    """It is not in this sheet, or its photo cannot be had."""


class Desk:
    def __init__(self, workspace: Workspace, listing: Listing, store: PhotoStore, drafter: Drafter) -> None:
        self.log, self._workspace = ReviewLog(workspace), workspace
        self._store, self._drafter, self._left_out = store, drafter, len(listing.issues)
        self._ids = {item: _id_of(item) for item in listing.items}
        self._items = {id_: item for item, id_ in self._ids.items()}
        self._turns = Turns(listing.items, drafter)
        self._decided: dict[ListedItem, Decision] = {}  # Less the rejections that a new draft has outdated.
        decisions = standing_decisions(listing.items, self.log, store)
        for item in listing.items:
            self._note(item, decisions.get(item))
        drafter.add(self._turns.waiting)

    def progress(self) -> Progress:
        waiting, drafter = self._turns.waiting, self._drafter
        return Progress(
            waiting=len(waiting) - len(waiting.intersection(drafter.unusable.copy())),
            decided=len(self._decided),
            left_out=self._left_out + len(drafter.unusable),
            is_drafting=drafter.is_busy,
            model=drafter.model,
            failure=drafter.failure,
        )

    def next(self, page: str, skipped: Iterable[str] = ()) -> Shown | None:
        passed = self._among(skipped)
        while item := self._turns.take(page, passed):
            try:
                shown = self._show(item, is_sampled(item.name))
            except NoSuchItemError as error:
                self._drafter.set_aside(item, error.cause)
                continue
            if shown.status == "waiting":  # Another process may have decided on it.
                return shown
        return None

    def open(self, page: str, id_: str, sampled: bool = False) -> Shown:
        self._turns.hold(page, item := self._item(id_))
        return self._show(item, sampled)

    def hold(self, page: str, id_: str | None) -> None:
        self._turns.hold(page, self._items.get(id_ or ""))

    def search(self, query: str) -> list[Summary]:
        """The items that have all of its words: any of that very name, the last decided, and then the sheet's order."""
        words, decided = fold(query).split(), self._decided.copy()
        named = (item for item in self._ids if item.name.casefold() == query.strip().casefold())
        latest = sorted(decided, key=lambda item: decided[item].time, reverse=True)

        def matches(item: ListedItem) -> bool:
            said = fold(" ".join([item.name, *item.fields.values(), *item.texts, self._text(item, decided.get(item))]))
            return all(word in said for word in words)

        found = islice(filter(matches, chain(latest, (it for it in self._ids if it not in decided))), MOST_FOUND)
        return [self._summary(item, decided.get(item)) for item in dict.fromkeys(chain(named, found))][:MOST_FOUND]

    def photo(self, id_: str, number: int) -> bytes:
        item = self._item(id_)
        if file := self._readable(item, number):
            return preview(file)
        raise NoSuchItemError(f"That photo of {item.name} cannot be read.", "Check its file or its address.")

    def prepare(self, skipped: Iterable[str]) -> None:
        """A large photo takes longer to decode than a reviewer should wait."""
        for item in self._turns.upcoming(self._among(skipped)):
            self._readable(item, 0)

    def decide(self, verdict: Verdict) -> None:
        """It is on the disk when this returns."""
        item, key = self._as_seen(verdict)
        action = _action(verdict)
        files = filter(None, (self._readable(item, number) for number in range(MOST_PHOTOS)))
        photos = tuple(dict.fromkeys(map(self.log.keep_photo, files)))
        if not (photos and photos[0].startswith(key.digest)):
            raise NoSuchItemError(f"The photo of {item.name} cannot be read.", "Check its file.")
        self.log.append(
            Decision(
                id=verdict.id,
                reviewer=verdict.reviewer,
                action=action,
                item=item.name,
                photos=photos,
                fields=dict(item.fields),
                model=verdict.model,
                draft=verdict.draft,
                text={"approve": verdict.draft, "edit": verdict.text.strip()}.get(action, ""),
                sampled=verdict.sampled and is_sampled(item.name),
                follows=verdict.follows,
            )
        )
        self._note(item, self.log.decision(key))

    def erase(self, change: Change) -> None:
        item, key = self._as_seen(change)
        self.log.refresh()
        if self.log.last_id(key) not in (change.follows, None):
            raise ConflictError(f"Someone has decided on {item.name} meanwhile.", "Look at it again.")
        self.log.erase(key)
        self._note(item, None)

    def _show(self, item: ListedItem, sampled: bool) -> Shown:
        key = self._key(item)
        self.log.refresh()
        # Read first, so that an entry which lands in between is a conflict, and not passed over unseen.
        follows = self.log.last_id(key)
        decision, rating = self._note(item, self.log.decision(key)), self._drafter.ratings.get(item)
        summary = self._summary(item, decision)
        if decision:
            model, draft, sampled = decision.model, decision.draft, decision.sampled
        else:
            model, draft = None if item.texts else item.model or self._drafter.model, summary.text
        if is_unrated := summary.status == "waiting" and not rating:
            if problem := self._drafter.unusable.get(item):
                raise NoSuchItemError(f"{item.name} is left out: {problem}.", "Mend that, and start the review again.")
            self._drafter.rush(item)
        return Shown(
            **dict(summary),
            digest=key.digest,
            photos=min(len(item.photos), MOST_PHOTOS),
            is_ready=not is_unrated,
            sentences=_sentences(summary.text, rating.supports if rating and rating.draft == summary.text else ()),
            other_texts=[] if decision else list(item.texts[1:]),
            model=model,
            draft=draft,
            reviewer=decision and decision.reviewer,
            time=decision and decision.time,
            sampled=sampled,
            follows=follows,
        )

    def _summary(self, item: ListedItem, decision: Decision | None) -> Summary:
        status = DECIDED[decision.action] if decision else "written" if item.texts else "waiting"
        fields, text = list(item.fields.items()), self._text(item, decision)
        return Summary(id=self._ids[item], name=item.name, fields=fields, status=status, text=text)

    def _text(self, item: ListedItem, decision: Decision | None) -> str:
        if decision:
            return decision.text if decision.action == "edit" else decision.draft
        rating = self._drafter.ratings.get(item)
        return item.texts[0] if item.texts else item.draft or (rating.draft if rating else "")

    def _note(self, item: ListedItem, decision: Decision | None) -> Decision | None:
        """Returns it if it bears on what the item says today."""
        if is_waiting(item, decision, self._drafter.model):
            self._turns.waiting.add(item)
            decision = None
        else:
            self._turns.waiting.discard(item)
        # A person has described the item since its draft was rejected.
        if decision is None or (decision.action == "reject" and item.texts):
            self._decided.pop(item, None)
            return None
        self._decided[item] = decision
        return decision

    def _item(self, id_: str) -> ListedItem:
        if id_ not in self._items:
            raise NoSuchItemError("That item is not among those being reviewed now.", "Go on to the next.")
        return self._items[id_]

    def _among(self, ids: Iterable[str]) -> set[ListedItem]:
        return {self._items[id_] for id_ in ids if id_ in self._items}

    def _key(self, item: ListedItem) -> ItemKey:
        try:
            return item_key(item, self._store)
        except OSError as error:
            cause = f"The photo of {item.name} cannot be had: {error.strerror or error}."
            raise NoSuchItemError(cause, "Check its file or its address.") from None

    def _as_seen(self, change: Change) -> tuple[ListedItem, ItemKey]:
        if (key := self._key(item := self._item(change.item))).digest != change.digest:
            raise ConflictError(f"The photo of {item.name} has been replaced meanwhile.", "Look at it again.")
        return item, key

    def _readable(self, item: ListedItem, number: int) -> Path | None:
        self._store.fetch(photos := item.photos[:MOST_PHOTOS][number : number + 1])
        with suppress(UnreadablePhotoError, OSError):
            if photos and not photos[0].problem and preview(file := Path(photos[0].image)):
                return file
        return None


def _id_of(item: ListedItem) -> str:
    """The same after a restart, and for a filled copy of the sheet."""
    main = item.photos[0]
    return hashlib.sha256(ascii((item.name, main.fetch_from or main.image)).encode()).hexdigest()[:20]


def _action(verdict: Verdict) -> Action:
    """A text that was typed back to the draft is an approval, since it is still the model's."""
    is_draft = verdict.text.split() == verdict.draft.split()
    if verdict.action == "undo":
        return "undo"
    if verdict.action == "reject" and not verdict.model:
        raise ParacapError("A person wrote this text, and only a draft can be rejected.", "Edit it instead.")
    if verdict.action == "reject":
        return "reject"
    if not verdict.text.strip():
        raise ParacapError("The text is empty.", "Write one, or reject the draft.")
    return "approve" if verdict.model and is_draft else "edit"


def _sentences(text: str, supports: Sequence[float]) -> list[Sentence]:
    starts, end = [], 0
    for sentence in split_sentences(text):
        found = re.compile(r"\s+".join(map(re.escape, sentence.split()))).search(text, end)
        assert found
        starts.append(found.start())
        end = found.end()
    pieces = [text[start:stop] for start, stop in pairwise([0, *starts[1:], len(text)])] if text else []
    return [Sentence(text=piece, support=supports[at] if supports else None) for at, piece in enumerate(pieces)]
