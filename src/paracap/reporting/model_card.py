"""MERGED: What a pretrained model's own files say of its licence. Only this machine's files are read.

The model card: what somebody who is handed the model must know. It holds no photo, no text and no path.

The model card of the workspace's bundle.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import regex
from huggingface_hub import try_to_load_from_cache
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from paracap.core.escape import for_markdown
from paracap.core.files import read_json
from paracap.core.items import SPLITS, Item, in_split
from paracap.core.settings.params import flatten, is_pinned
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items, training_texts
from paracap.encoders.hub import CARD
from paracap.inference.manifest import NEIGHBOURS, PHRASES, VOCABULARY, Manifest, read_manifest
from paracap.metrics.names import LABELS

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


CARD_FILE = "MODEL_CARD.md"
_AS_IN_YAML = {"None": "null", "True": "true", "False": "false"}

WARNING = (
    "The model guesses at people's age and sex from how they look, as its training texts did. It will be wrong about"
    " some people, and more often about those whom the data shows seldom. Decide nothing about a person from it."
)
LIMITS = (
    "It can state things that are not in the photo, counts and colours among them, and gives no sign of doubt.",
    "It knows the subjects, the language and the biases of its training data, and writes about any photo in those"
    " terms. Its encoder brings the biases of another data set.",
    "Have a person read a paragraph before it stands in for the photo, as alternative text does.",
    "The scores count phrases shared with the references, and not truth. They compare only on the same photos.",
)


class Card(NamedTuple):
    sections: dict[str, dict[str, str]]  # Under each heading, facts by their labels.
    warning: str = WARNING
    limits: tuple[str, ...] = LIMITS

    def markdown(self) -> str:
        """The warning and the limits come first, since a registry may cut the end off."""
        lines = ["# Model card", "", "This model writes a paragraph about a photo.", "", f"**{self.warning}**"]
        lines += ["", "## Limits", "", *(f"- {limit}" for limit in self.limits)]
        for heading, facts in self.sections.items():
            lines += [
                "",
                f"## {heading}",
                "",
                *(f"- **{label}:** {for_markdown(fact)}" for label, fact in facts.items()),
            ]
        return "\n".join(lines) + "\n"


class Pretrained(NamedTuple):
    name: str
    licence: str


def make_card(
    manifest: Manifest,
    photos: Sequence[Item],
    settings: Mapping[str, object],
    encoder_licence: str,
    base: Pretrained | None,
    scores: Mapping[str, str] | None = None,
) -> Card:
    """`settings` are those that it was trained under, by their dotted keys."""
    sections = {"Model": _model(manifest, encoder_licence, base), "Data": _data(manifest, photos, settings)}
    sections["Scores"] = dict(scores or {"Where": "A bundle is scored after it is written. See its registry version."})
    given = {**settings, **flatten(manifest.decode, "decode.")}
    shown = {key: _AS_IN_YAML.get(str(value), value) for key, value in given.items()}
    shown.pop("model.base", None)  # It may be a path, and most policies ignore it.
    sections["Settings"] = {
        section: ", ".join(
            f"{key.removeprefix(f'{section}.')}={shown[key]}" for key in sorted(shown) if key.startswith(f"{section}.")
        )
        for section in ("model", "train", "decode")
    }
    return Card(sections)


def score_facts(metrics: Mapping[str, Any], details: Mapping[str, Any]) -> dict[str, str]:
    """From the two files of those names in reports/."""
    facts = {}
    for split, own in metrics.items():
        intervals = details[split]["intervals"]
        figures = [
            f"{LABELS[key]} {own[key]:.1f} ({intervals[key][0]:.1f} to {intervals[key][1]:.1f})"
            for key in ("cider", "bleu_4", "meteor", "rouge_l")
            if key in intervals
        ]
        wrong = f"On the wrong photo, CIDEr {own['wrong_image']['cider']:.1f}."
        facts[f"{split}, {details[split]['photos']:,} photos"] = f"{', '.join(figures)}. {wrong}"
    return facts | {"In brackets": "95% intervals."}


def _model(manifest: Manifest, encoder_licence: str, base: Pretrained | None) -> dict[str, str]:
    encoder = manifest.encoder
    facts = {"Policy": manifest.policy, "Encoder": "@".join(filter(None, [encoder.name, encoder.revision]))}
    if encoder.kind == "absent":
        facts["Encoder"] = f"none in the bundle, which reads features imported from {encoder.name}"
    facts["Encoder's licence"] = encoder_licence
    if encoder.trained_on:
        facts["Encoder's training set"] = encoder.trained_on
    if base:
        facts["Language model"] = base.name if is_pinned(base.name) else Path(base.name).name
        facts["Language model's licence"] = base.licence
    return facts


def _data(manifest: Manifest, photos: Sequence[Item], settings: Mapping[str, object]) -> dict[str, str]:
    facts = {
        "Photos": ", ".join(f"{len(in_split(photos, split)):,} {split}" for split in SPLITS),
        "Training texts with a photo": f"{len(training_texts(photos)):,}",
    }
    if str(earlier := settings.get("train.start_from")) != "None":
        facts["Earlier data"] = f"It may have begun with the weights of version {earlier}, and so with its data."
    phrases = ", and counts of short phrases that many of them share" if PHRASES in manifest.files else ""
    facts["Training text in the bundle"] = (
        f"Yes. The texts can be read back from {NEIGHBOURS}, so share the bundle only as you would share them."
        if NEIGHBOURS in manifest.files
        else f"No texts, but their vocabulary, names included{phrases}. The model can repeat what it has memorised."
    )
    return facts


def model_card(workspace: Workspace, settings: Mapping[str, object], scores: Mapping[str, str] | None = None) -> Card:
    """`settings` are those that it was trained under, by their dotted keys."""
    manifest = read_manifest(workspace.bundle)
    encoder = f"{manifest.encoder.name}@{manifest.encoder.revision}"
    if manifest.encoder.revision is None:
        encoder = os.path.expanduser(str(settings.get("features.encoder")))  # noqa: PTH111 (Path's raises on ~nobody)
    base = read_json(workspace.bundle / VOCABULARY).get("base")
    return make_card(
        manifest,
        load_items(workspace.photos_file),
        settings,
        licence_of(encoder, workspace.root),
        Pretrained(base, licence_of(base, workspace.root)) if base else None,
        scores,
    )
