"""`paracap caption`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from paracap.errors import ParacapError

if TYPE_CHECKING:
    from paracap.runtime.absent import AbsentEncoder
    from paracap.runtime.feature_files import Row


def caption(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Photos, or folders of them.")],
    model: Annotated[str, typer.Option(metavar="REF", help="A bundle folder, a version or an alias.")] = "champion",
    length: Annotated[
        int | None, typer.Option(metavar="WORDS", help="Aim at this many words. By default, as the model has learned.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
) -> None:
    """Write a paragraph about each photo.

    A photo that cannot be read is reported, the rest are captioned, and the exit status is 2.
    A model of imported features takes TSV and npz files in place of photos.
    """
    from paracap.api import load
    from paracap.runtime.absent import AbsentEncoder

    captioner = load(model)
    encoder = captioner.encoder
    photos = _expand_features(paths, encoder) if isinstance(encoder, AbsentEncoder) else _expand(paths)
    print(f"Captioning on {captioner.provider}.", file=sys.stderr)
    failed = False
    for photo, outcome in zip(photos, captioner.caption_each(photos, length), strict=True):
        failed |= isinstance(outcome, ParacapError)
        if as_json:
            fields = (
                {"paragraph": outcome, "model": captioner.name}
                if isinstance(outcome, str)
                else {"error": outcome.cause}
            )
            print(json.dumps({"image": str(photo), **fields}), flush=True)
        elif isinstance(outcome, str):
            print(f"{photo}\n{outcome}\n" if len(photos) > 1 else outcome, flush=True)
        else:
            print(f"Error: {outcome}", file=sys.stderr)
    if failed:
        raise typer.Exit(ParacapError.exit_code)


def _expand(paths: list[Path]) -> list[Path]:
    from paracap.images import SUFFIXES, find_photos

    photos = []
    for path in paths:
        found = find_photos(path) if path.is_dir() else [path]
        if not found:
            raise ParacapError(f"There are no photos in {path}.", f"Their names end in {', '.join(sorted(SUFFIXES))}.")
        photos += found
    return photos


def _expand_features(paths: list[Path], encoder: "AbsentEncoder") -> list["Row | Path"]:
    from paracap.runtime.feature_files import find_feature_files, list_entries

    entries: list[Row | Path] = []
    for path in paths:
        if not (files := find_feature_files(path)):
            raise encoder.refusal(f"{path}, which holds no TSV or npz files")
        entries += [entry for file in files for entry in list_entries(file)]
    return entries
