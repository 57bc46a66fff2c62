"""What a pretrained model's own files say of its licence. Only this machine's files are read."""

from contextlib import suppress
from pathlib import Path

import regex
from huggingface_hub import try_to_load_from_cache
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from paracap.features.hub import CARD
from paracap.files import read_json

NOT_STATED = "not stated in its files"
_FRONT_MATTER = regex.compile(r"(?s)\s*---\s*\n(.*?)\n---")


def licence_of(model: str, root: Path) -> str:
    """`model` is NAME@COMMIT, or a folder, which may be relative to `root`."""
    name, _, commit = model.partition("@")
    with suppress(OSError, ValueError):
        if (root / model).is_dir():
            return _stated_in(root / model)
        if commit and isinstance(config := try_to_load_from_cache(name, "config.json", revision=commit), str):
            return _stated_in(Path(config).parent)
    return NOT_STATED


def _stated_in(folder: Path) -> str:
    """The hub's card has the last word. timm repeats the licence in its config."""
    unreadable, stated = (OSError, ValueError, TypeError, KeyError, YAMLError), None
    with suppress(*unreadable):
        stated = read_json(folder / "config.json")["pretrained_cfg"]["license"]
    with suppress(*unreadable):
        if header := _FRONT_MATTER.match((folder / CARD).read_text(encoding="utf-8-sig")):
            fields = YAML(typ="safe").load(header[1])
            stated = fields.get("license_name", "other") if fields["license"] == "other" else fields["license"]
    names = [name for name in (stated if isinstance(stated, list) else [stated]) if isinstance(name, str)]
    return ", ".join(names)[:200] or NOT_STATED
