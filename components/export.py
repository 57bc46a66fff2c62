"""Write the ONNX bundle, and check it against PyTorch."""

from paracap.core.files import replacing_folder, write_text
from paracap.core.progress import note, working
from paracap.core.settings.params import flatten
from paracap.core.settings.schema import Settings
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items, load_unpaired, parity_items
from paracap.encoders.cache import FeatureCache
from paracap.encoders.store import Store
from paracap.evaluation.tuning import tune_decoding
from paracap.export.bundle import export_bundle
from paracap.inference.captioner import open_encoder
from paracap.policies.storage import load_policy
from paracap.reporting.model_card import CARD_FILE, model_card


def run(workspace: Workspace, settings: Settings) -> None:
    encoder, items = open_encoder(workspace.encoder), load_items(workspace.photos_file)
    cache, checked = FeatureCache.of(workspace), parity_items(items)
    # Until its decoding is tuned, a bundle would load and write other paragraphs than the ones that are scored.
    with replacing_folder(workspace.bundle) as temp:
        with working("Exporting the bundle"):
            policy = load_policy(workspace.model, workspace.vocabulary_file)
            difference = export_bundle(temp, policy, encoder, settings.decode, next(cache.batches(encoder, checked)))
        note(f"Exported the bundle. It agrees with PyTorch to {difference:.0e} on {len(checked)} validation photos.")
        unpaired, store = load_unpaired(workspace.photos_file), Store(workspace.features)
        tune_decoding(temp, items, unpaired, store, cache, settings.train.monitor)
    write_text(workspace.bundle / CARD_FILE, model_card(workspace, flatten(settings)).markdown())
