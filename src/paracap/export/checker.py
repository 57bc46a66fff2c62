"""Provide a checker in the form that ships. Each is exported once, into the user's cache."""

from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, replacing_folder, value_digest, write_json
from paracap.core.progress import working
from paracap.encoders.hub import FILES, locate, model_digest, short_name
from paracap.inference.checker import CHECKER_INFO, Calibration, Checker, CheckerInfo, model_files
from paracap.inference.manifest import files_digest

BLIP, SIGLIP = "Salesforce/blip-vqa-base", "google/siglip-base-patch16-224"
MODEL_FILES = [*FILES, "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
# benchmarks/checker.py fits them. Any other model brings its own, in its folder.
CALIBRATIONS, OWN_CALIBRATION = Path(__file__).with_name("calibrations"), "calibration.json"
# With the model, these decide what an export writes.
SOURCES = ("encoders/blip.py", "export/checker_graphs.py")


def checker_folder(model: str, setting: str = "the checker") -> Path:
    """The folder that `Checker` opens. `model` is a folder or a name on Hugging Face, and `setting` names it."""
    calibration, name = _calibration(model, setting), short_name(model)
    source, revision = locate(model, MODEL_FILES, "checker", setting)
    code = [files("paracap").joinpath(it).read_text(encoding="utf-8") for it in SOURCES]
    key = value_digest([name, model_digest(source, revision, MODEL_FILES), code])
    folder = user_cache_path("paracap") / "checkers" / key[:16]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not _is_whole(folder):
            with working(f"Exporting {name}"), replacing_folder(folder) as temp:
                _export(source, temp, name, revision, calibration)
        if (info := Checker(folder).info).calibration != calibration:
            write_json(folder / CHECKER_INFO, info.model_copy(update={"calibration": calibration}).model_dump())
    return folder


def _calibration(model: str, setting: str) -> Calibration:
    own, shipped = Path(model) / OWN_CALIBRATION, CALIBRATIONS / f"{Path(short_name(model)).name}.json"
    try:
        return Calibration.model_validate_json((own if own.exists() else shipped).read_bytes())
    except (OSError, ValueError):
        raise ParacapError(
            f"The checker {model} has no calibration that can be read, so its scores would mean nothing.",
            f"Set {setting} to {BLIP} or {SIGLIP}, or to a folder that holds such a model and its {OWN_CALIBRATION}.",
        ) from None


def _is_whole(folder: Path) -> bool:
    """A cleaner of caches may have taken some of it."""
    with suppress(OSError, ValueError):
        return Checker(folder).info.files_digest == files_digest(model_files(folder))
    return False


def _export(source: Path, folder: Path, name: str, revision: str | None, calibration: Calibration) -> None:
    from paracap.export.checker_graphs import export_questions, export_similarity  # It imports PyTorch.

    asks = read_json(source / "config.json").get("model_type") == "blip"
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
