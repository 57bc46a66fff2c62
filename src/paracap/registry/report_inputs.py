"""Collect what a report is made from: the stages' outputs, and the paragraphs of the version to compare with."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from paracap.core.errors import ParacapError, TransientError
from paracap.core.files import read_json, read_json_lines, scratch_folder, write_json
from paracap.core.items import Item, in_split
from paracap.core.settings.params import flatten
from paracap.data.dataset import load_items
from paracap.encoders.cache import FeatureCache
from paracap.encoders.store import open_store
from paracap.evaluation.reports import DETAILS, METRICS, PREDICTIONS
from paracap.inference.captioner import Captioner
from paracap.inference.manifest import read_encoder_info
from paracap.inference.streams import batched
from paracap.registry.gate import load_rival
from paracap.registry.tracking import HISTORY, TRAINING
from paracap.registry.training_record import read_exposure
from paracap.registry.versions import CHAMPION, Registry, Version
from paracap.reporting.model_card import model_card, score_facts
from paracap.reporting.page import Rival, Run, sample

# Beside a version's report: what it wrote about val, by digest, so that a later report need not run it again.
PARAGRAPHS = "paragraphs.json"
SECONDS_FOR_RIVAL, RIVAL_BATCH = 10, 8
HINT = "Finish a model with `paracap run`, or fetch an earlier report with `paracap report --model champion`."


def folder_in_run(version: Version) -> str:
    """Versions that differ only in decoding share a run."""
    return f"reports/version-{version.version}"


def gather(registry: Registry, version: Version, rival: Version | None, key: str) -> Run:
    workspace = registry.workspace
    bundle, photos = Captioner(workspace.bundle), load_items(workspace.photos_file)
    store, val = open_store(workspace.features), in_split(photos, "val")
    rows = read_json_lines(workspace.reports / PREDICTIONS / "val.jsonl")
    if (
        [(row["image"], tuple(row["references"])) for row in rows]
        != [(item.photo.image, item.references) for item in val]
        or len(store.mask) != len(photos)
        or read_encoder_info(workspace.encoder).digest != bundle.encoder.info.digest
    ):
        raise ParacapError("The data or its features have changed since the model was scored.", HINT)
    metrics, details = read_json(workspace.reports / METRICS), read_json(workspace.reports / DETAILS)
    # The run's settings, since params.yaml may have been edited since.
    settings = run.data.params if (run := registry.run_of(version)) else flatten(workspace.settings())
    return Run(
        model=registry.name,
        version=version.version,
        key=key,
        bundle=bundle,
        card=model_card(workspace, settings, score_facts(metrics, details)),
        items=photos,
        photo_folder=workspace.photo_folder(),
        store=store,
        predictions={item.photo.digest: row for item, row in zip(val, rows, strict=True)},
        metrics=metrics,
        details=details,
        history=read_json(workspace.model / HISTORY),
        kept_epoch=read_json(workspace.model / TRAINING)["best_epoch"],
        rival=_rival(registry, version, rival, bundle, photos) if rival else None,
    )


def write_paragraphs(run: Run, folder: Path) -> None:
    write_json(folder / PARAGRAPHS, {digest: row["paragraph"] for digest, row in run.predictions.items()})


def _rival(registry: Registry, version: Version, rival: Version, bundle: Captioner, photos: Sequence[Item]) -> Rival:
    name = f"Version {rival.version}"
    about = "the champion when this was written" if CHAMPION in rival.aliases else "the champion before this one"
    old, new = read_exposure(registry, rival), read_exposure(registry, version)
    if old is None or new is None:
        return Rival(name, about, {}, f"{name}, {about}, is left out: its training photos are not on record.")
    unseen = set((old.trained | new.trained).unseen(photos))
    fair = [photos[row] for row in sample(photos) if photos[row] in unseen]
    if len(fair) < 2:
        return Rival(name, about, {}, f"{name}, {about}, is left out: too few photos are new to both models.")
    paragraphs, trouble = _logged_paragraphs(registry, rival), None
    if new_photos := [item for item in fair if item.photo.digest not in paragraphs]:
        try:
            theirs, workspace = load_rival(registry, rival, bundle), registry.workspace
            cache = FeatureCache.of(workspace)
            paragraphs.update(_caption_for_a_while(theirs, new_photos, cache))
        except TransientError:
            raise
        except ParacapError as error:
            trouble = f"{name}, {about}, cannot be run on photos that it has not written about. {error.cause}"
    return Rival(
        name,
        about,
        {it.photo.digest: paragraphs[it.photo.digest] for it in fair if it.photo.digest in paragraphs},
        trouble,
    )


def _logged_paragraphs(registry: Registry, version: Version) -> dict[str, str]:
    client, run, folder = registry.client, str(version.run_id), folder_in_run(version)
    if not registry.has_file(run, f"{folder}/{PARAGRAPHS}"):
        return {}
    with scratch_folder(registry.workspace.state) as scratch:
        return read_json(Path(client.download_artifacts(run, f"{folder}/{PARAGRAPHS}", str(scratch))))


def _caption_for_a_while(bundle: Captioner, photos: Sequence[Item], cache: FeatureCache) -> Iterator[tuple[str, str]]:
    """Digests and paragraphs. A slow model is compared on fewer photos, and the gate still uses them all."""
    deadline = time.monotonic() + SECONDS_FOR_RIVAL
    for batch in batched(photos, RIVAL_BATCH):
        (regions,) = cache.batches(bundle.encoder, batch)
        yield from zip((item.photo.digest for item in batch), bundle.describe(regions), strict=True)
        if time.monotonic() > deadline:
            return
