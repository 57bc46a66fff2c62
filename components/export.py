"""Write the ONNX bundle, and check it against PyTorch."""

from paracap.export.bundle import export_bundle
from paracap.export.encoder import open_encoder
from paracap.models.storage import load_policy
from paracap.ops.workspace import Workspace
from paracap.progress import note
from paracap.settings.schema import Settings
from paracap.text.vocabulary import Vocabulary


def run(workspace: Workspace, settings: Settings) -> None:
    photos = workspace.check_photos()
    difference = export_bundle(
        workspace.bundle,
        load_policy(workspace.model),
        Vocabulary.load(workspace.vocabulary_file),
        open_encoder(workspace.encoder),
        settings.decode,
        photos,
    )
    note(f"Exported the bundle. It agrees with PyTorch to {difference:.0e} on {len(photos)} validation photos.")
