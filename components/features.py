"""Put the encoder into the form that ships, and run every photo through it. Or import features made elsewhere."""

from paracap.core.files import replacing_folder, write_json
from paracap.core.progress import note
from paracap.core.settings.schema import FeatureSettings, Settings
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.encoders.cache import FeatureCache
from paracap.encoders.imported import import_features
from paracap.encoders.sources import kind_of, located
from paracap.encoders.store import write_store
from paracap.export.encoder_cache import provide_encoder
from paracap.inference.encoder import OnnxEncoder, open_encoder
from paracap.inference.manifest import ENCODER_INFO


def run(workspace: Workspace, settings: Settings) -> None:
    features = located(settings.features, workspace.root)
    (_import if kind_of(features) == "imported" else _encode)(workspace, features)


def _encode(workspace: Workspace, settings: FeatureSettings) -> None:
    photos = load_items(workspace.photos_file)
    with replacing_folder(workspace.encoder) as draft:
        difference = provide_encoder(settings, draft, workspace.check_photos(), workspace.state / "encoder")
    encoder = open_encoder(workspace.encoder)
    if not isinstance(encoder, OnnxEncoder):
        note(f"Encoding with detectron2's {encoder.info.name}.")
    else:
        if difference is None:
            note(f"Reused the export of {settings.encoder}.")
        else:
            note(f"Exported {settings.encoder}. It agrees with PyTorch to {difference:.0e}.")
        note(f"Encoding on {encoder.session.provider}.")
    if encoder.info.trained_on:
        note(f"It was trained on {encoder.info.trained_on}.")

    cache = FeatureCache(workspace.feature_cache, workspace.photo_folder())
    with replacing_folder(workspace.features) as draft:
        write_store(draft, cache.batches(encoder, photos), len(photos))
    note(f"Encoded {cache.newly_encoded:,} photos, and had {len(photos) - cache.newly_encoded:,} already.")


def _import(workspace: Workspace, settings: FeatureSettings) -> None:
    photos = load_items(workspace.photos_file)
    with replacing_folder(workspace.encoder) as description, replacing_folder(workspace.features) as store:
        info = import_features(settings, photos, store)
        write_json(description / ENCODER_INFO, info.model_dump())
    cache = FeatureCache(workspace.feature_cache, workspace.photo_folder())
    cache.restore_imported(open_encoder(workspace.encoder), photos, workspace.features)
    boxes = "with" if info.has_boxes else "without"
    note(f"Imported the features of {len(photos):,} photos, {info.width:,} wide and {boxes} boxes.")
    note("The model will caption such features, and not photos.")
