"""`paracap drift`."""

import json
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from paracap.cli.caption import Model
from paracap.cli.tables import columns
from paracap.core.errors import ParacapError
from paracap.core.escape import for_terminal
from paracap.core.progress import note, progress

if TYPE_CHECKING:
    from paracap.inference.backend import Floats
    from paracap.inference.encoder import Encoder

SHOWN = 10


def drift(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Photos, or folders of them.")],
    model: Model = "champion",
    as_json: Annotated[bool, typer.Option("--json", help="Print an object, with `drifted`.")] = False,
) -> None:
    """Test whether photos differ from those that the model learned from, and list the least familiar.

    Copies count once, and a photo that cannot be read is reported and left out. Either verdict has exit status 0.
    """
    from paracap.evaluation.drift import MIN_PHOTOS, SIGNIFICANCE, distinct, measures, p_value
    from paracap.inference.familiarity import DriftReference
    from paracap.registry.load import load

    captioner = load(model)
    reference = DriftReference.of(captioner)
    names, vectors = _encode(captioner.encoder, paths)
    directions = reference.subspace.directions(vectors)
    kept = distinct(directions)
    p = p_value(reference, measures(reference, directions[kept])) if len(kept) >= MIN_PHOTOS else None
    drifted = p is not None and p < SIGNIFICANCE
    familiarity = reference.familiarity(vectors[kept]).tolist()
    least = sorted(zip(familiarity, (names[row] for row in kept), strict=True))[:SHOWN]
    if p is None:
        note(f"Too few to test: that needs {MIN_PHOTOS} distinct photos, and there are {len(kept)}.")
    if as_json:
        shown = [{"image": name, "familiarity": round(value, 4)} for value, name in least]
        counts = {"photos": len(names), "distinct": len(kept)}
        print(
            json.dumps({"drifted": drifted, "p_value": p, "model": captioner.name, **counts, "least_familiar": shown})
        )
        return
    if p is not None:
        verdict = "Drift: {} differ" if drifted else "No drift: {} are not shown to differ"
        these = verdict.format(f"these {len(kept):,} distinct photos")
        print(for_terminal(f"{these} from those that {captioner.name} learned from (p = {p:.2g}).\n"))
    print(columns([("Least familiar", "Familiarity (usually 50%)"), *((name, f"{it:.1%}") for it, name in least)]))


def _encode(encoder: "Encoder", paths: list[Path]) -> "tuple[list[str], Floats]":
    """The names and vectors of the photos that can be read."""
    import numpy as np

    from paracap.core.images import UnreadablePhotoError
    from paracap.inference.encoder import ENCODE_BATCH
    from paracap.inference.streams import batched, read_ahead

    def read(photo: Any) -> Any:
        try:
            return encoder.read(photo)
        except UnreadablePhotoError as error:
            return error

    photos = list(encoder.entries(file for path in paths for file in (encoder.find(path) if path.is_dir() else [path])))
    names, vectors = [], []
    with progress("Encoding photos", len(photos)) as advance, closing(read_ahead(read, photos)) as contents:
        for batch in batched(zip(photos, contents, strict=True), ENCODE_BATCH):
            readable = []
            for photo, content in batch:
                if isinstance(content, UnreadablePhotoError):
                    note(f"Error: {content}")
                else:
                    names.append(str(photo))
                    readable.append(content)
            if readable:
                vectors.append(encoder.encode(readable).pooled())
            advance(len(batch))
    if not names:
        raise ParacapError("There is no photo to test.", "Name a folder of photos.")
    return names, np.concatenate(vectors)
