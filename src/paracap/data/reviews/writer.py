"""Put reviewers' texts in a sheet's cells, and clear the drafts that nobody approved."""

from paracap.core.errors import ParacapError
from paracap.core.escape import for_terminal
from paracap.data import drafts
from paracap.data.readers.columns import Columns
from paracap.data.readers.products import Product
from paracap.data.readers.table import BadCellError
from paracap.data.records import Issue
from paracap.data.reviews.sheet import Review
from paracap.data.sheets.cells import Cell, Cells, has_formatting, text_cells, written_in


class ReviewWriter:
    """For one sheet. It counts items."""

    def __init__(self, logs: drafts.DraftLogs) -> None:
        self._logs = logs
        self.drafts: set[drafts.Draft] = set()  # The approved ones that it has put in.
        self.reviewed = 0  # They have their reviewed text, whether or not they had it before.
        self.kept: list[Issue] = []  # They have a person's text instead.
        self.cleared = 0  # Their draft was taken out.
        self.left_blank = 0  # They have no text after `clear_unapproved`.

    def put(self, origin: str, product: Product, columns: Columns, cells: Cells, review: Review) -> bool:
        """False if a person's work is in the way."""
        places, text = text_cells(product, columns, cells), for_terminal(review.text.replace("\r\n", "\n"))

        def has_text(cell: Cell) -> bool:
            # An approval is of the words, so it undoes no capital or link that a person gave them.
            words = list(map(drafts.checksum, written_in(cells[cell])))
            is_touched = review.model and words == [drafts.checksum(text)] and not is_free(cell)
            return bool(is_touched) or cells.says(cell, text)

        def is_free(cell: Cell) -> bool:
            written = written_in(cells[cell])
            if cell[0] not in cells.approved and all(self._logs.is_untouched(places[cell], it) for it in written):
                return True
            if not any(cells.says(cell, it) for it in review.replaces):
                return not written
            return written[0].removeprefix("'") in review.replaces or not has_formatting(written[0])

        stale = [cell for cell in places if not has_text(cell)]
        is_elsewhere = product.texts and not any(written_in(cells[cell]) for cell in places)  # As in caption_2.
        if (taken := [cell for cell in stale if not is_free(cell)]) or is_elsewhere:
            was_seen = any(cells.says(cell, it) for cell in taken for it in review.replaces)
            problem = "has formatting that would be lost" if was_seen else "is not the one that was reviewed"
            self.kept.append(Issue(origin, f"its text {problem}"))
            return False
        cells.put(texts := {cell: cells.formatted(text, cell[1]) for cell in stale})
        if review.model:  # It is still the model's text, and must never come back as a reference.
            self.drafts |= {drafts.Draft(places[cell], it, model=review.model) for cell, it in texts.items()}
        self.reviewed += 1
        return True

    def clear_unapproved(self, product: Product, columns: Columns, cells: Cells, review: Review) -> None:
        """A draft that cannot be cleared stops everything, since this file goes to the shop."""
        places, header = text_cells(product, columns, cells, cells.spare_columns), cells.table.header
        is_marked = drafts.may_hold_drafts(header)

        def is_unapproved(cell: Cell) -> bool:
            row, column = cell
            if cells.is_changed(cell) or not (written := written_in(cells[cell])):
                return False
            if column not in cells.spare_columns and (
                row in cells.approved or (review.text and drafts.checksum(review.text) == drafts.checksum(written[0]))
            ):
                return False
            if is_marked and header[column] in drafts.draft_keys(dict(zip(header, cells.row(row), strict=False))):
                return True
            return all(self._logs.is_items_draft(places[cell], it) for it in written)

        unapproved = list(filter(is_unapproved, places))
        try:
            cells.put(dict.fromkeys(unapproved, ""))
        except BadCellError as error:
            cause = f"{cells.table.origin(unapproved[0][0])} has a draft that cannot be cleared: {error.args[0]}."
            raise ParacapError(cause, "Correct that, or fill the sheet that the shop gave you.") from None
        self.cleared += bool(unapproved)
        self.left_blank += not any(cells.will_have_text(it) for it in places if it[1] not in cells.spare_columns)
