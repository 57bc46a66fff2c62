"""`paracap to-label-studio` and `paracap from-label-studio`."""

from pathlib import Path
from typing import Annotated

import typer

from paracap.cli.caption import Model, load_photo_model
from paracap.cli.check import Assignments, Images
from paracap.cli.review import Items
from paracap.core.errors import ParacapError
from paracap.core.progress import note, working

BROWSER_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".avif")


def to_label_studio(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where the tasks go, as JSON.")],
    path: Items = None,
    document_root: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Label Studio's folder of local files. By default, the photos' parent."),
    ] = None,
    images: Images = None,
    model: Model = "champion",
    assignments: Assignments = None,
) -> None:
    """Write the waiting drafts as Label Studio's tasks.

    It prints the labeling config to paste into the project.
    """
    from paracap.core.files import write_json
    from paracap.core.workspace import Workspace
    from paracap.data.checks import list_issues
    from paracap.data.reviews import ReviewLog
    from paracap.review.drafter import Drafter
    from paracap.review.label_studio_tasks import CONFIG, in_review_order, local_photos, make_tasks, storage_folder
    from paracap.review.source import open_items

    if out.exists() or out.is_symlink():
        raise ParacapError(f"{out} exists already.", "Give --out another name, or delete that file.")
    workspace, captioner = Workspace.find(), load_photo_model(model)
    with working("Drafting and ordering the items"):
        listing, store = open_items(workspace, path, images, captioner.fields, assignments or ())
        drafter = Drafter(captioner, listing.items, store, workspace)
        items = in_review_order(listing.items, ReviewLog(workspace), store, drafter)
        photos = local_photos(items)
        root, folder = storage_folder(photos, document_root) if photos else (None, None)
        tasks = list(make_tasks(items, store, drafter, root))
    if listing.issues:
        note(f"Left out: {len(listing.issues):,}.\n{list_issues(listing.issues)}")
    if not tasks:
        note(f"Nothing waits for review, so {out} was not written.")
        return
    write_json(out, tasks)
    note(f"Wrote {out}. Tasks: {len(tasks):,}.")
    if photos:
        note(
            "For the photos, start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and"
            f" LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={root}\n"
            f"Give the project a source storage of local files, which you do not sync, with the path {folder}"
        )
    if unseen := [photo for photo in photos if photo.suffix.lower() not in BROWSER_SUFFIXES]:
        note(f"Photos that a browser may not show: {len(unseen):,}, such as {unseen[0]}. `paracap review` shows any.")
    models = ", ".join(sorted({task["predictions"][0]["model_version"] for task in tasks}))
    note(f"A project shows one model's drafts at a time, chosen under Settings > Annotation. These are by {models}.")
    note("Paste this as the project's labeling config, and then import the tasks:")
    print(CONFIG)


def from_label_studio(
    export: Annotated[Path, typer.Argument(metavar="EXPORT", help="The project, exported as JSON.")],
    path: Items = None,
    images: Images = None,
    assignments: Assignments = None,
) -> None:
    """Log Label Studio's annotations as reviews.

    Name the sheet or folder that the tasks were made from.
    An annotation that cannot be logged is listed, and the exit status is 2.
    """
    from paracap.core.workspace import Workspace
    from paracap.data.reviews import ReviewLog
    from paracap.registry.reviews import record_reviews
    from paracap.review.label_studio_annotations import import_tasks, read_export
    from paracap.review.source import open_items

    workspace = Workspace.find()
    with working("Reading the annotations"):
        tasks, log = read_export(export), ReviewLog(workspace)
        listing, store = open_items(workspace, path, images, assignments=assignments or ())
        done = import_tasks(tasks, listing.items, store, log)
    note(
        f"Approved: {done.saved['approve']:,}. Edited: {done.saved['edit']:,}. Rejected: {done.saved['reject']:,}."
        + (f" Logged already: {done.known:,}." if done.known else "")
        + (f" Skipped for a later decision: {done.outdated:,}." if done.outdated else "")
    )
    record_reviews(workspace, log)
    if done.left_out:
        note("\n  ".join([f"Not logged ({len(done.left_out):,}):", *map(str, done.left_out)]))
        raise typer.Exit(ParacapError.exit_code)
