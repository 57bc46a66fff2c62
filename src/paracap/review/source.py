"""What there is to review: the items of a sheet, of a folder, or of the workspace's own data."""

from collections.abc import Iterable
from pathlib import Path

from paracap.core.errors import ParacapError
from paracap.core.workspace import Workspace
from paracap.data.checks import list_issues
from paracap.data.demo.recipe import CAPTIONS, is_recipe
from paracap.data.drafts import checksum
from paracap.data.fetching import PhotoStore
from paracap.data.listing import ListedItem, Listing
from paracap.data.markup import plain_text
from paracap.data.reviews import Decision, ReviewLog
from paracap.data.reviews.matching import fits
from paracap.pipeline.filling import sheet_settings
from paracap.review.drafter import Drafter


def open_items(
    workspace: Workspace,
    path: Path | None,
    images: Path | None = None,
    fields: Iterable[str] = (),
    assignments: Iterable[str] = (),
) -> tuple[Listing, PhotoStore]:
    """`fields` are the model's. The workspace's are read too, since the next model learns from them."""
    path = path or workspace.data_paths(workspace.settings().data)[0]
    if is_recipe(path) and not (path := workspace.demo_scenes / CAPTIONS).exists():
        raise ParacapError("The demo's scenes are not drawn yet.", "Run `paracap run`.")
    if not path.exists():
        raise ParacapError(f"{path} does not exist.", "Name a sheet or a folder of photos.")
    settings = sheet_settings(path, images, assignments)
    listing = Listing(path, settings.model_copy(update={"fields": list(dict.fromkeys([*settings.fields, *fields]))}))
    if not listing.items:
        cause = f"No item of {path} has a photo" + (f":\n{list_issues(listing.issues)}" if listing.issues else ".")
        raise ParacapError(cause, "Name the photos' folder with --images.")
    return listing, PhotoStore(workspace.review_photos, settings.allow_hosts, listing.main_host)


def is_waiting(item: ListedItem, decision: Decision | None, log: ReviewLog, drafter: Drafter) -> bool:
    """A rejection is of a draft's words, so the item waits again once it has others, or a new model may write some."""
    if item.texts or decision is None or not fits(item, decision):
        return not item.texts
    if decision.action != "reject":
        return False
    if draft := item.draft or (item in drafter.scored and drafter.scored[item].draft):
        return checksum(draft) not in log.rejected_drafts(decision.key)
    return decision.model != drafter.model


def is_outdated(item: ListedItem, decision: Decision, log: ReviewLog) -> bool:
    """Whether the item has changed since, in its fields or by a person's text that no reviewer has seen."""
    if not fits(item, decision):
        return True
    known = () if decision.action == "reject" else log.replaced_texts(decision)
    return bool(item.texts) and _words(item.texts[0]) not in map(_words, known)


def _words(text: str) -> list[str]:
    """Less the apostrophe that keeps a cell from being a formula."""
    return plain_text(text).removeprefix("'").split()
