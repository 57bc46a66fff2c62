"""`paracap caption`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from paracap.cli import completion
from paracap.core.errors import ParacapError
from paracap.core.escape import for_terminal
from paracap.core.progress import note, progress

if TYPE_CHECKING:
    from paracap.inference.captioner import Description


def caption(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Photos, or folders of them.")],
    model: Annotated[
        str,
        typer.Option(metavar="REF", help="A bundle folder, a version or an alias.", autocompletion=completion.aliases),
    ] = "champion",
    length: Annotated[
        int | None, typer.Option(metavar="WORDS", help="Aim at this many words. By default, as the model has learned.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines, with each sentence's support.")] = False,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a table of the paragraphs.")] = None,
    coco: Annotated[Path | None, typer.Option(metavar="FILE", help="Write COCO results, for scoring.")] = None,
    beside: Annotated[bool, typer.Option("--beside", help="Write a .txt beside each photo that has none.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Let those three replace what is there.")] = False,
) -> None:
    """Write a paragraph about each photo.

    A photo that cannot be read is reported, the rest are captioned, and the exit status is 2.
    A model of imported features takes TSV and npz files in place of photos.
    """
    from paracap.cli.caption_files import TextsBeside, log_if_redirected, require_free, write_coco, write_table
    from paracap.registry.load import load

    files = [(file, write) for file, write in ((csv, write_table), (coco, write_coco)) if file]
    require_free([file for file, _ in files], overwrite)
    captioner = load(model)
    captioner.decoding(length)
    encoder, name = captioner.encoder, captioner.name
    if beside and not encoder.info.takes_photos:
        raise ParacapError("This model takes features, so there is no photo to write beside.", "Use --csv or --coco.")
    photos = list(encoder.entries(file for path in paths for file in (encoder.find(path) if path.is_dir() else [path])))
    texts = TextsBeside(name, overwrite) if beside else None
    if texts and not (files or as_json):
        photos = list(filter(texts.wants, photos))
    paragraphs: dict[str, str] = {}
    failed = 0
    note(f"Captioning on {captioner.provider}.")
    try:
        with progress("Captioning", len(photos)) as advance:
            for photo, outcome in zip(photos, captioner.caption_each(photos, length), strict=True):
                advance(1)
                if as_json:
                    print(_json_line(str(photo), outcome, name), flush=True)
                if isinstance(outcome, ParacapError):
                    failed += 1
                    if not as_json:
                        note(f"Error: {outcome}")
                    continue
                paragraph = outcome.paragraph
                if files:
                    paragraphs[str(photo)] = paragraph
                if texts:
                    failed += not texts.write(photo, paragraph)
                if not (as_json or files or texts):
                    if len(photos) == 1:
                        log_if_redirected(Path(str(photo)), paragraph, name)
                    print(for_terminal(f"{photo}\n{paragraph}\n" if len(photos) > 1 else paragraph), flush=True)
    finally:  # What was finished is kept, even after Ctrl-C.
        for file, write in files if paragraphs else ():
            write(file, paragraphs, name)
            note(f"Wrote {file}. Paragraphs: {len(paragraphs):,}.")
        if texts:
            texts.report()
    if failed and len(photos) > 1:
        note(f"{failed:,} of {len(photos):,} photos failed.")
    if failed:
        raise typer.Exit(ParacapError.exit_code)


def _json_line(photo: str, outcome: "Description | ParacapError", model: str) -> str:
    fields = {"error": outcome.cause} if isinstance(outcome, ParacapError) else outcome.as_json() | {"model": model}
    return json.dumps({"image": photo, **fields})
