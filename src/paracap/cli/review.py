"""`paracap review`."""

import gc
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from paracap.cli.caption import Model, load_photo_model
from paracap.cli.check import Assignments, Images
from paracap.cli.serve import Host, Port, log_to_standard_error
from paracap.core.progress import note, working

MAX_REQUESTS = 64
# A request takes Python's lock dozens of times. At the usual 5 ms a time, the model's thread would hold it up.
SWITCH_SECONDS = 0.0005

Items = Annotated[Path | None, typer.Argument(metavar="[SHEET|FOLDER]", help="By default, the workspace's data.")]


def review(
    path: Items = None,
    images: Images = None,
    model: Model = "champion",
    host: Host = "127.0.0.1",
    port: Port = 8001,
    assignments: Assignments = None,
) -> None:
    """Approve, edit or reject drafts on a page.

    Open its address in a browser. Decisions go to the workspace's reviews.jsonl, and the sheet is not changed.
    """
    from paracap.core.processes import listen
    from paracap.core.workspace import Workspace
    from paracap.data.checks import list_issues
    from paracap.review.app import create_app
    from paracap.review.drafter import Drafter
    from paracap.review.recording import recording_acceptance
    from paracap.review.service import ReviewService
    from paracap.review.source import open_items
    from paracap.serving.access import TOKEN_VARIABLE, Access
    from paracap.serving.server import run

    access, workspace = Access(host, os.environ.get(TOKEN_VARIABLE, "")), Workspace.find()
    with listen(host, port, "the review page") as listener:
        captioner = load_photo_model(model)
        with working("Reading the items"):
            listing, store = open_items(workspace, path, images, captioner.fields, assignments or ())
            drafter = Drafter(captioner, listing.items, store, workspace)
            service = ReviewService(workspace, listing, store, drafter)
        for line in listing.read:
            note(line)
        if listing.issues:
            note(f"Left out: {len(listing.issues):,}.\n{list_issues(listing.issues)}")
        progress = service.progress()
        note(f"Items: {len(listing.items):,}. Waiting: {progress.waiting:,}. Decided: {progress.decided:,}.")
        if not progress.waiting:
            note("Nothing waits for review. The page can still find any item, and correct its text.")
        log_to_standard_error()
        gc.freeze()  # Walking the items would stall a request.
        sys.setswitchinterval(SWITCH_SECONDS)
        with recording_acceptance(workspace, service.log):
            run(drafter, create_app(service, access), listener, MAX_REQUESTS)
    os._exit(0)  # Python would wait for the model's thread to fetch its photos.
