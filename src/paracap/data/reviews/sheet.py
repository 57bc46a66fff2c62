"""Find what reviewers decided on a sheet's items."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from paracap.core.workspace import Workspace
from paracap.data.drafts import checksum
from paracap.data.fetching import PhotoStore
from paracap.data.item_tables import ItemTable, item_name, photo_problems
from paracap.data.listing import ListedItem
from paracap.data.readers.fields import FieldReader
from paracap.data.readers.products import Product
from paracap.data.readers.table import BadCellError
from paracap.data.reviews.entries import Decision
from paracap.data.reviews.log import ReviewLog
from paracap.data.reviews.matching import current_decisions, fits
from paracap.data.similar import Described


@dataclass(frozen=True)
class Review:
    """One item's. That of an item which nobody has decided on is empty."""

    text: str = ""  # What the item is to say.
    model: str = ""  # The one that wrote that, if the reviewer changed no word.
    replaces: frozenset[str] = frozenset()  # The text that the reviewer saw, and reviewers' earlier ones.
    rejected: frozenset[str] = frozenset()  # The checksums of drafts.
    problem: str = ""  # Why the item cannot be matched with the decision that has its name.
    is_outdated: bool = False  # A text was reviewed under its name, but with another main photo or other fields.


def described_by_reviewers(decisions: Iterable[Decision], fields: Sequence[str]) -> list[Described]:
    """Every reviewed text with these of its item's fields, whichever sheet that was in."""
    return [
        Described({name: it.fields[name] for name in fields if name in it.fields}, it.text, group=it.text)
        for it in decisions
        if it.text
    ]


class SheetReviews:
    def __init__(self, workspace: Workspace) -> None:
        self._log, self._photos = ReviewLog(workspace), workspace.review_cache / "photos"
        self._decisions = self._log.decisions()
        self.unmatched = 0  # The reviewed texts that `match` found no row for.

    def described(self, tables: Iterable[ItemTable], fields: Sequence[str]) -> list[Described]:
        """Of the kind of text that these tables hold."""
        kinds = {table.columns.is_alt for table in tables}
        return described_by_reviewers((it for it in self._decisions if it.is_alt in kinds), fields)

    def match(
        self, tables: Iterable[ItemTable], allow_hosts: Sequence[str], main_host: str | None
    ) -> dict[Product, Review]:
        """Only the photos of items that the log names are fetched and hashed."""
        latest = {(decision.item, decision.is_alt): decision for decision in self._decisions}
        matched, unsure = dict[Product, Decision](), dict[ListedItem, Product]()
        for table in tables:
            # Those that reviewers saw, whichever the model reads.
            fields = FieldReader(table.table, {name for it in self._decisions for name in it.fields})
            rows, is_alt = dict(table.table.rows), table.columns.is_alt
            for product in table.products:
                if not (decision := latest.get((name := item_name(product), is_alt))):
                    continue
                # A shop may have re-encoded the photo since it was given this text, which is no less approved for that.
                if decision.text and product.has_id and checksum(decision.text) in map(checksum, product.texts):
                    matched[product] = decision
                    continue
                with suppress(BadCellError):
                    photos = table.photos_of(product)
                    photos, own = [it for it in photos if not it.problem] or photos, fields.read(rows[product.main.row])
                    unsure[ListedItem(name, "", photos, own, is_alt=is_alt, has_id=product.has_id)] = product
        decisions = current_decisions(unsure, self._log, PhotoStore(self._photos, allow_hosts, main_host))
        matched |= {unsure[item]: decision for item, decision in decisions.items() if fits(item, decision)}
        self.unmatched = self._count_unmatched(matched.values())
        found = {product: self._review(decision) for product, decision in matched.items()}
        used, namesakes = {it.id for it in matched.values()}, Counter(item.name for item in unsure)
        for item, product in unsure.items():
            if product not in found:
                decision = latest[item.name, item.is_alt]
                # Among many photos called front.jpg, the name does not say whose review it was.
                is_own = decision.id not in used and (item.has_id or namesakes[item.name] == 1)
                problem, seen = photo_problems(item.photos[:1]), frozenset([decision.draft])
                found[product] = Review(replaces=seen, problem=problem, is_outdated=is_own and bool(decision.text))
        return found

    def _count_unmatched(self, matched: Iterable[Decision]) -> int:
        """Less those of items that have been reviewed again since their photos changed."""
        last = {(it.item, it.is_alt): it.time for it in sorted(matched, key=lambda it: it.time)}
        others = (it for it in self._decisions if (time := last.get((it.item, it.is_alt))) is None or it.time > time)
        return sum(bool(it.text) for it in others)

    def _review(self, decision: Decision) -> Review:
        if decision.action == "reject":
            return Review(rejected=self._log.rejected_drafts(decision.key))
        model = decision.model if checksum(decision.text) == checksum(decision.draft) else None
        return Review(decision.text, model or "", self._log.replaced_texts(decision))
