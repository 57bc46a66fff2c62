"""The model card of the workspace's bundle."""

import os
from collections.abc import Mapping

from paracap.data.dataset import load_photos
from paracap.files import read_json
from paracap.ops.workspace import Workspace
from paracap.report.card import Card, Pretrained, make_card
from paracap.report.licence import licence_of
from paracap.runtime.manifest import VOCABULARY, read_manifest


def model_card(workspace: Workspace, settings: Mapping[str, object], scores: Mapping[str, str] | None = None) -> Card:
    """`settings` are those that it was trained under, by their dotted keys."""
    manifest = read_manifest(workspace.bundle)
    encoder = f"{manifest.encoder.name}@{manifest.encoder.revision}"
    if manifest.encoder.revision is None:
        encoder = os.path.expanduser(str(settings.get("features.encoder")))  # noqa: PTH111 (Path's raises on ~nobody)
    base = read_json(workspace.bundle / VOCABULARY).get("base")
    return make_card(
        manifest,
        load_photos(workspace.photos_file),
        settings,
        licence_of(encoder, workspace.root),
        Pretrained(base, licence_of(base, workspace.root)) if base else None,
        scores,
    )
