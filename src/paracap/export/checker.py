"""Provide a checker in the form that ships. Each is exported once, into the user's cache."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, write_json
from paracap.core.progress import working
from paracap.encoders.hub import TEXT_FILES, locate, model_digest, short_name
from paracap.export.user_cache import GRAPH_SOURCES, cached_export, exports_folder
from paracap.inference.checker import CHECKER_INFO, Calibration, Checker, CheckerInfo, model_files
from paracap.inference.manifest import files_digest

BLIP, SIGLIP = "Salesforce/blip-vqa-base", "google/siglip-base-patch16-224"
# benchmarks/checker.py fits them. Any other model brings its own, in its folder.
CALIBRATIONS, OWN_CALIBRATION = Path(__file__).with_name("calibrations"), "calibration.json"
# With the model, these decide what an export writes.
SOURCES = ("encoders/blip.py", "encoders/processor.py", "export/checker_graphs.py", *GRAPH_SOURCES)
CACHE = "checkers"


def checker_folder(model: str, setting: str = "the checker") -> Path:
    """The folder that `Checker` opens. `model` is a folder or a name on Hugging Face, and `setting` names it."""
    calibration, name = read_calibration(model, setting), short_name(model)
    source, revision = locate(model, TEXT_FILES, "checker", setting)
    export = partial(_export, source, name=name, revision=revision, calibration=calibration)
    folder = cached_export(CACHE, [name, model_digest(source, revision, TEXT_FILES)], SOURCES, _is_whole, export)
    if (info := Checker(folder).info).calibration != calibration:
        write_json(folder / CHECKER_INFO, info.model_copy(update={"calibration": calibration}).model_dump())
    return folder


def exported_checkers() -> Iterator[Checker]:
    """Those in the user's cache. Nothing is fetched or loaded."""
    for folder in exports_folder(CACHE).glob("[!.]*/"):
        with suppress(OSError, ValueError):
            yield Checker(folder)


def read_calibration(model: str, setting: str) -> Calibration:
    own, shipped = Path(model) / OWN_CALIBRATION, CALIBRATIONS / f"{Path(short_name(model)).name}.json"
    try:
        return Calibration.model_validate_json((own if own.exists() else shipped).read_bytes())
    except (OSError, ValueError):
        raise ParacapError(
            f"The checker {model} has no calibration that can be read, so its scores would mean nothing.",
            f"Set {setting} to {BLIP} or {SIGLIP}, or to a folder that holds such a model and its {OWN_CALIBRATION}.",
        ) from None


def _is_whole(folder: Path) -> bool:
    return Checker(folder).info.files_digest == files_digest(model_files(folder))


def _export(source: Path, folder: Path, name: str, revision: str | None, calibration: Calibration) -> None:
    from paracap.export.checker_graphs import export_questions, export_similarity  # It imports PyTorch.

    asks = read_json(source / "config.json").get("model_type") == "blip"
    with working(f"Exporting {name}"):
        preprocessing = (export_questions if asks else export_similarity)(source, folder)
    info = CheckerInfo(
        model=name,
        revision=revision,
        kind="questions" if asks else "similarity",
        preprocessing=preprocessing,
        calibration=calibration,
        files_digest=files_digest(model_files(folder)),
    )
    write_json(folder / CHECKER_INFO, info.model_dump())
