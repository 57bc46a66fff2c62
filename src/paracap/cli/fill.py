"""`paracap fill`."""

from pathlib import Path
from typing import Annotated

import typer

from paracap.cli.caption import Model
from paracap.cli.check import Assignments, Images
from paracap.core.errors import ParacapError
from paracap.core.progress import note, working


def fill(
    sheet: Annotated[Path, typer.Argument(metavar="SHEET", help="A CSV, Excel or JSON Lines file. It is not changed.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where the filled copy goes.")],
    images: Images = None,
    model: Model = "champion",
    everything: Annotated[
        bool, typer.Option("--all", help="Also redo drafts, and draft described items in a new column.")
    ] = False,
    assignments: Assignments = None,
) -> None:
    """Copy a catalogue, with its blank descriptions written.

    An item that cannot be written is listed and left blank, and the exit status is 2.
    After a kill, the same command resumes.
    """
    from paracap.data.catalogue import Catalogue
    from paracap.data.locating import NOT_FOUND
    from paracap.pipeline.filling import fill_catalogue, require_free, sheet_settings
    from paracap.registry.load import load

    if not sheet.is_file():
        raise ParacapError(f"{sheet} is not a file.", "Name a CSV, Excel or JSON Lines file.")
    settings = sheet_settings(sheet, images, assignments or ())
    require_free(out, sheet)
    captioner = load(model)
    if not captioner.encoder.info.takes_photos:
        raise ParacapError("This model takes features, and a catalogue has photos.", "Name another with --model.")
    with working("Reading the sheet"):
        catalogue = Catalogue(sheet, settings.model_copy(update={"fields": list(captioner.fields)}), everything)
    for line in catalogue.read:
        note(line)
    fill_catalogue(catalogue, captioner, out)
    copied = f" Rows that got their item's own text: {catalogue.copied:,}." if catalogue.copied else ""
    note(f"Wrote {out}. Drafts: {catalogue.drafted:,}.{copied}")
    if catalogue.unwritten:
        note("\n  ".join([f"Not written ({len(catalogue.unwritten):,}):", *map(str, catalogue.unwritten)]))
        if not (images or catalogue.drafted) and any(it.problem.endswith(NOT_FOUND) for it in catalogue.unwritten):
            note("Name the photos' folder with --images.")
        raise typer.Exit(ParacapError.exit_code)
