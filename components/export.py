"""Write the ONNX bundle, and check it against PyTorch."""

from paracap.data.dataset import in_split, load_photos, load_unpaired
from paracap.export.bundle import export_bundle
from paracap.export.choices import settle_decoding
from paracap.features.cache import FeatureCache
from paracap.features.store import open_store
from paracap.files import replacing_folder, write_text
from paracap.models.storage import load_policy
from paracap.ops.versions.model_card import model_card
from paracap.ops.workspace import CHECK_PHOTOS, Workspace
from paracap.progress import note, working
from paracap.report.card import CARD_FILE
from paracap.runtime.encoder import open_encoder
from paracap.settings.params import flatten
from paracap.settings.schema import Settings
from paracap.text.vocabulary import Vocabulary


def run(workspace: Workspace, settings: Settings) -> None:
    encoder, photos = open_encoder(workspace.encoder), load_photos(workspace.photos_file)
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
