"""`paracap caption`."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from paracap.cli import completion
from paracap.core.errors import ParacapError, from_os_error
from paracap.core.escape import for_terminal
from paracap.core.progress import note, progress

if TYPE_CHECKING:
    from paracap.inference.imported import ImportedEncoder, Row


def caption(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Photos, or folders of them.")],
    model: Annotated[
        str,
        typer.Option(metavar="REF", help="A bundle folder, a version or an alias.", autocompletion=completion.aliases),
    ] = "champion",
    length: Annotated[
        int | None, typer.Option(metavar="WORDS", help="Aim at this many words. By default, as the model has learned.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a table of the paragraphs.")] = None,
    coco: Annotated[Path | None, typer.Option(metavar="FILE", help="Write COCO results, for scoring.")] = None,
    beside: Annotated[bool, typer.Option("--beside", help="Write a .txt beside each photo that has none.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Let those three replace what is there.")] = False,
) -> None:
    """Write a paragraph about each photo.

    A photo that cannot be read is reported, the rest are captioned, and the exit status is 2.
    A model of imported features takes TSV and npz files in place of photos.
    """
    from paracap.cli.caption_files import TextsBeside, as_coco, as_table, log_if_redirected, require_free, writing
    from paracap.inference.imported import ImportedEncoder
    from paracap.registry.load import load

    files = [(file, form) for file, form in ((csv, as_table), (coco, as_coco)) if file]
    require_free([file for file, _ in files], overwrite)
    captioner = load(model)
    captioner.decoding(length)
    encoder = captioner.encoder
    if beside and isinstance(encoder, ImportedEncoder):
        raise ParacapError("This model takes features, so there is no photo to write beside.", "Use --csv or --coco.")
    photos = _expand_features(paths, encoder) if isinstance(encoder, ImportedEncoder) else _expand(paths)
    paragraphs: dict[str, str] = {}
    failed = 0
    with ExitStack() as stack:
        texts = stack.enter_context(TextsBeside(captioner.name, overwrite)) if beside else None
        if texts and not (files or as_json):
            photos = [photo for photo in photos if texts.wants(Path(str(photo)))]
        for file, form in files:
            stack.enter_context(writing(file, form, paragraphs, captioner.name))
        note(f"Captioning on {captioner.provider}.")
        advance = stack.enter_context(progress("Captioning", len(photos)))
        for photo, outcome in zip(map(str, photos), captioner.caption_each(photos, length), strict=True):
            problem = None if isinstance(outcome, str) else outcome
            if as_json:
                print(_json_line(photo, outcome, captioner.name), flush=True)
            elif problem:
                note(f"Error: {problem}")
            elif not (files or texts):
                if len(photos) == 1:
                    log_if_redirected(Path(photo), f"{outcome}", captioner.name)
                print(for_terminal(f"{photo}\n{outcome}\n" if len(photos) > 1 else f"{outcome}"), flush=True)
            failed += problem is not None
            if isinstance(outcome, str) and files:
                paragraphs[photo] = outcome
            if isinstance(outcome, str) and texts:
                try:
                    texts.write(Path(photo), outcome)
                except OSError as error:
                    failed += 1
                    note(f"Error: No text was written beside {photo}. {from_os_error(error)}")
            advance(1)
    if failed and len(photos) > 1:
        note(f"{failed:,} of {len(photos):,} photos failed.")
    if failed:
        raise typer.Exit(ParacapError.exit_code)


def _json_line(photo: str, outcome: str | ParacapError, model: str) -> str:
    fields = {"paragraph": outcome, "model": model} if isinstance(outcome, str) else {"error": outcome.cause}
    return json.dumps({"image": photo, **fields})


def _expand(paths: list[Path]) -> list[Path]:
    from paracap.core.images import SUFFIXES, find_photos

    photos = []
    for path in paths:
        found = find_photos(path) if path.is_dir() else [path]
        if not found:
            raise ParacapError(f"There are no photos in {path}.", f"Their names end in {', '.join(sorted(SUFFIXES))}.")
        photos += found
    return photos


def _expand_features(paths: list[Path], encoder: "ImportedEncoder") -> list["Row | Path"]:
    from paracap.inference.imported import find_feature_files, list_entries

    entries: list[Row | Path] = []
    for path in paths:
        if not (files := find_feature_files(path)):
            raise encoder.refusal(f"{path}, which holds no TSV or npz files")
        entries += [entry for file in files for entry in list_entries(file)]
    return entries
