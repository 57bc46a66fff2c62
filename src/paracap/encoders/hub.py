"""Find a pretrained model's files: in a local folder, or from Hugging Face."""

import fnmatch
import sys
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, LocalEntryNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars

from paracap.core.errors import ParacapError, TransientError
from paracap.core.files import file_digest, read_json, value_digest
from paracap.core.progress import working

# No pickled weights and no code: an encoder is data.
WEIGHTS, SHARD_INDEX = "model*.safetensors", "model.safetensors.index.json"
FILES = ["config.json", "preprocessor_config.json", "processor_config.json", WEIGHTS, SHARD_INDEX]
TEXT_FILES = [*FILES, "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]  # If it reads text too.
CARD = "README.md"  # It states the licence.


def locate(
    model: str, files: list[str] = FILES, role: str = "encoder", setting: str = "features.encoder"
) -> tuple[Path, str | None]:
    """The folder of the model's files, and the Hugging Face commit that they came from, if they did."""
    is_local = Path(model).is_dir()
    folder = Path(model) if is_local else download(model, files, role, setting)
    if not (folder / "config.json").is_file() or not any(folder.glob(WEIGHTS)):
        raise ParacapError(
            f"The {role} {model} lacks config.json or model.safetensors.",
            f"Set {setting} to a timm or transformers model saved as safetensors.",
        )
    return folder, None if is_local else folder.name


def short_name(model: str) -> str:
    """Without a revision, or a folder's path, which says nothing on another machine."""
    return Path(model).resolve().name if Path(model).is_dir() else model.partition("@")[0]


def model_digest(folder: Path, revision: str | None, files: list[str] = FILES) -> str:
    """The identity of a model that `locate` found."""
    return revision or value_digest({it.name: file_digest(it) for pattern in files for it in folder.glob(pattern)})


def download(model: str, files: list[str], role: str, setting: str) -> Path:
    """The folder of these files of NAME or NAME@REVISION. The folder is named after the commit."""
    name, _, revision = model.partition("@")
    if not sys.stderr.isatty():
        disable_progress_bars()
    hint = f"Check {setting} and the network, or set it to a folder that holds the model."
    try:
        # On a terminal the hub draws its own bars.
        with nullcontext() if sys.stderr.isatty() else working(f"Downloading {name}"):
            return _snapshot(name, revision or None, files)
    except HFValidationError:
        cause = f"The {role} {model} is neither a folder nor a Hugging Face name."
    except Exception as error:  # The hub passes on its HTTP library's errors, which share no base with its own.
        cause = f"The {role} {model} could not be downloaded: {first_line(error)}."
        # The hub's "no such model" and "not for you" will be the same tomorrow.
        if _status(error) not in (401, 403, 404):
            raise TransientError(cause, hint) from None
    raise ParacapError(cause, hint)


def find_commit(model: str) -> str | None:
    """What NAME or NAME@BRANCH stands for now, or last did if the hub is out of reach. None if neither is known."""
    name, _, revision = model.partition("@")
    if not sys.stderr.isatty():
        disable_progress_bars()
    with suppress(Exception):  # As in `download`, which says what is wrong.
        return Path(huggingface_hub.hf_hub_download(name, "config.json", revision=revision or None)).parent.name
    return None


def _snapshot(name: str, revision: str | None, files: list[str]) -> Path:
    fetch = partial(huggingface_hub.snapshot_download, name, revision=revision)
    try:
        return Path(fetch(allow_patterns=[*files, CARD]))
    except LocalEntryNotFoundError as error:
        if _status(error.__cause__) == 404:
            return _file_by_file(name, revision, [*files, CARD])
        # Out of the hub's reach, a copy that lacks only the card will do.
        with suppress(LocalEntryNotFoundError):
            return Path(fetch(allow_patterns=files, local_files_only=True))
        raise


def _file_by_file(name: str, revision: str | None, files: list[str]) -> Path:
    """As timm and transformers fetch a model. A mirror may serve its files, and yet be unable to list them."""
    folder = Path(huggingface_hub.hf_hub_download(name, "config.json", revision=revision)).parent
    for file in files:
        try:
            huggingface_hub.hf_hub_download(name, file.replace("*", ""), revision=folder.name)
        except EntryNotFoundError as error:
            if 404 not in (_status(error), _status(error.__cause__)):
                raise
    if (folder / SHARD_INDEX).exists():
        for shard in fnmatch.filter(set(read_json(folder / SHARD_INDEX)["weight_map"].values()), WEIGHTS):
            huggingface_hub.hf_hub_download(name, shard, revision=folder.name)
    return folder


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
