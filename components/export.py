"""Write the ONNX bundle, and check it against PyTorch."""

from paracap.core.files import replacing_folder, write_text
from paracap.core.items import in_split
from paracap.core.progress import note, working
from paracap.core.settings.params import flatten
from paracap.core.settings.schema import Settings
from paracap.core.workspace import CHECK_PHOTOS, Workspace
from paracap.data.dataset import load_items, load_unpaired
from paracap.encoders.cache import FeatureCache
from paracap.encoders.store import open_store
from paracap.evaluation.tuning import settle_decoding
from paracap.export.bundle import export_bundle
from paracap.inference.encoder import open_encoder
from paracap.policies.storage import load_policy
from paracap.reporting.model_card import CARD_FILE, model_card
from paracap.text.vocabulary import Vocabulary


def run(workspace: Workspace, settings: Settings) -> None:
    encoder, photos = open_encoder(workspace.encoder), load_items(workspace.photos_file)
    cache = FeatureCache(workspace.feature_cache, workspace.photo_folder())
    cache.restore_imported(encoder, photos, workspace.features)
    checked = in_split(photos, "val")[:CHECK_PHOTOS]
    # Until its decoding is settled, a bundle would load and write other paragraphs than the ones that are scored.
    with replacing_folder(workspace.bundle) as draft:
        with working("Exporting the bundle"):
            difference = export_bundle(
                draft,
                load_policy(workspace.model),
                Vocabulary.load(workspace.vocabulary_file),
                encoder,
                settings.decode,
                # The photos themselves where the bundle can encode them alone, which tries its copy of the graph too.
                workspace.check_photos() if encoder.info.kind == "onnx" else next(cache.batches(encoder, checked)),
            )
        note(f"Exported the bundle. It agrees with PyTorch to {difference:.0e} on {len(checked)} validation photos.")
        settle_decoding(draft, photos, load_unpaired(workspace.photos_file), open_store(workspace.features), cache)
    write_text(workspace.bundle / CARD_FILE, model_card(workspace, flatten(settings)).markdown())
