"""Write the ONNX bundle, and check it against PyTorch."""

from collections.abc import Sequence

from paracap.core.files import replacing_folder, write_text
from paracap.core.items import Item
from paracap.core.progress import note, working
from paracap.core.settings.params import flatten
from paracap.core.settings.schema import Settings
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items, load_unpaired, parity_items, training_texts
from paracap.encoders.cache import FeatureCache
from paracap.encoders.sources import local_folder, require_photos_to_check
from paracap.encoders.store import Store
from paracap.evaluation.drift import MIN_GROUPS, training_reference
from paracap.evaluation.tuning import tune_decoding
from paracap.export.bundle import export_bundle
from paracap.export.checker import checker_folder
from paracap.export.models import open_models
from paracap.inference.captioner import open_encoder
from paracap.inference.checker import Checker
from paracap.inference.inputs import Encoded
from paracap.policies.storage import load_policy
from paracap.reporting.model_card import CARD_FILE, model_card
from paracap.text.english import are_english


def run(workspace: Workspace, settings: Settings) -> None:
    encoder, items = open_encoder(workspace.encoder), load_items(workspace.photos_file)
    cache, checked = FeatureCache.of(workspace), parity_items(items)
    checker, models = _checker(workspace, settings, items), open_models(workspace, settings)
    store = Store(workspace.features)
    if not (drift := training_reference(items, store)):
        note(f"The bundle cannot test for drift: that needs {MIN_GROUPS} unrelated training items.")
    # Until its decoding is tuned, a bundle would load and write other paragraphs than the ones that are scored.
    with replacing_folder(workspace.bundle) as temp:
        with working("Exporting the bundle"):
            policy = load_policy(workspace.model, workspace.vocabulary_file)
            regions = cache.by_item(encoder, checked, policy.config.photos)
            check = [Encoded(own, fields=item.fields) for own, item in zip(regions, checked, strict=True)]
            difference = export_bundle(temp, policy, encoder, settings.decode, check, checker, models.facts, drift)
        note(f"Exported the bundle. In fp32 it is within {difference:.0e} of PyTorch on {len(checked)} val photos.")
        unpaired = load_unpaired(workspace.photos_file)
        tune_decoding(temp, items, unpaired, store, cache, settings.train.monitor, models)
    write_text(workspace.bundle / CARD_FILE, model_card(workspace, flatten(settings)).markdown())


def _checker(workspace: Workspace, settings: Settings, items: Sequence[Item]) -> Checker | None:
    if not (name := settings.decode.checker):
        return None
    require_photos_to_check(settings, workspace.root)
    if not are_english(training_texts(items)):
        note("The bundle has no checker: decode.checker reads only English, and these texts are in another language.")
        return None
    return Checker(checker_folder(str(local_folder(name, workspace.root) or name), "decode.checker"))
