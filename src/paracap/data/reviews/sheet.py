"""Find what reviewers decided on a sheet's items."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
        self._log, self._photos = ReviewLog(workspace), workspace.review_photos
        self._decisions = self._log.decisions()
        self._latest = {(it.item, it.is_alt): it for it in self._decisions}
        self.unmatched: set[str] = set()  # The ids of the reviewed texts that `match` found no row for.

    def described(self, tables: Iterable[ItemTable], fields: Sequence[str]) -> list[Described]:
        """Of the kind of text that these tables hold."""
        kinds = {table.columns.is_alt for table in tables}
        return described_by_reviewers((it for it in self._decisions if it.is_alt in kinds), fields)

    def match(
        self, tables: Iterable[ItemTable], allow_hosts: Sequence[str], main_host: str | None
    ) -> dict[Product, Review]:
        """Only the photos of items that the log names are fetched and hashed."""
        matched, unsure = dict[Product, Decision](), dict[ListedItem, Product]()
        for product, decision, item in (named for table in tables for named in self._named(table)):
            # A shop may have re-encoded the photo since it was given this text, which is no less approved for that.
            if decision.text and product.has_id and checksum(decision.text) in map(checksum, product.texts):
                matched[product] = decision
            elif item:
                unsure[item] = product
        decisions = current_decisions(unsure, self._log, PhotoStore(self._photos, allow_hosts, main_host))
        matched |= {unsure[item]: decision for item, decision in decisions.items() if fits(item, decision)}
        self.unmatched = self._left_over(matched)

        found = {product: self._review(decision) for product, decision in matched.items()}
        namesakes = Counter(item.name for item in unsure)
        for item, product in unsure.items():
            if product not in found:
                found[product] = self._missed(item, has_own_name=item.has_id or namesakes[item.name] == 1)
        return found

    def _named(self, table: ItemTable) -> Iterator[tuple[Product, Decision, ListedItem | None]]:
        """Each product that the log names, with the latest decision of that name, and its item if it has a photo."""
        # The fields that reviewers saw, whichever the model reads.
        reader = FieldReader(table.table, {name for it in self._decisions for name in it.fields})
        rows, is_alt = dict(table.table.rows), table.columns.is_alt
        for product in table.products:
            if decision := self._latest.get((name := item_name(product), is_alt)):
                item = None
                with suppress(BadCellError):
                    photos, fields = table.photos_of(product), reader.read(rows[product.main.row])
                    usable = [it for it in photos if not it.problem] or photos
                    item = ListedItem(name, "", usable, fields, is_alt=is_alt, has_id=product.has_id)
                yield product, decision, item

    def _left_over(self, matched: Mapping[Product, Decision]) -> set[str]:
        """Less the descriptions of products that have been reviewed again with another photo."""
        described = {(it.item, it.is_alt) for product, it in matched.items() if product.has_id and not it.is_alt}
        others = {it.id for it in self._decisions if it.text and (it.item, it.is_alt) not in described}
        return others - {it.id for it in matched.values()}

    def _missed(self, item: ListedItem, has_own_name: bool) -> Review:
        """Among many photos called front.jpg, the name does not say whose review it was."""
        decision = self._latest[item.name, item.is_alt]
        problem, is_outdated = photo_problems(item.photos[:1]), has_own_name and decision.id in self.unmatched
        return Review(replaces=frozenset([decision.draft]), problem=problem, is_outdated=is_outdated)

    def _review(self, decision: Decision) -> Review:
        if decision.action == "reject":
            return Review(rejected=self._log.rejected_drafts(decision.key))
        model = decision.model if checksum(decision.text) == checksum(decision.draft) else None
        return Review(decision.text, model or "", self._log.replaced_texts(decision))
