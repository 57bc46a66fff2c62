"""Export the pretrained encoder to ONNX, and run every photo through it."""

from paracap.data.dataset import load_photos
from paracap.export.encoder import export_encoder, open_encoder
from paracap.features.cache import FeatureCache
from paracap.features.store import write_store
from paracap.files import replacing_folder
from paracap.ops.workspace import Workspace
from paracap.progress import note
from paracap.settings.schema import Settings


def run(workspace: Workspace, settings: Settings) -> None:
    photos = load_photos(workspace.photos_file)
    with replacing_folder(workspace.encoder) as draft:
        difference = export_encoder(settings.features, draft, workspace.check_photos())
    note(f"Exported {settings.features.encoder}. It agrees with PyTorch to {difference:.0e}.")

    cache = FeatureCache(workspace.feature_cache, workspace.photo_folder())
    with replacing_folder(workspace.features) as draft:
        write_store(draft, cache.batches(open_encoder(workspace.encoder), photos), len(photos))
    note(f"Encoded {cache.newly_encoded:,} photos, and had {len(photos) - cache.newly_encoded:,} already.")
