"""Put together a bundle: a folder that turns a photo into a paragraph by itself."""

import shutil
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from paracap.core.files import replacing_folder, write_text
from paracap.core.images import ImageSource
from paracap.core.settings.schema import DecodeSettings
from paracap.export.decoder import export_decoder
from paracap.export.parity import check_decoder
from paracap.inference.captioner import Captioner
from paracap.inference.encoder import AnyEncoder, Regions
from paracap.inference.manifest import VOCABULARY, encoder_files, write_manifest
from paracap.policies.base import Policy
from paracap.text.vocabulary import Vocabulary

# What `paracap.inference` imports, and what that needs installed. A test captions with this copy alone.
RUNTIME_SOURCE = (
    "core/__init__.py",
    "core/colour.py",
    "core/environment.py",
    "core/errors.py",
    "core/files.py",
    "core/images.py",
    "core/settings/__init__.py",
    "core/settings/schema.py",
    "inference/*.py",
    "text/__init__.py",
    "text/quotes.py",
    "text/subwords.py",
    "text/tokenizer.py",
    "text/truecasing.py",
    "text/typography.py",
    "text/vocabulary.py",
    "text/words.py",
)
RUNTIME_REQUIREMENTS = ("numpy>=2.0", "onnxruntime>=1.24", "pillow>=11.3", "pydantic>=2.9,<3", "regex")
RUNTIME_INIT = '''"""The part of paracap that captions: `paracap.load(bundle_folder).caption(photos)`."""

from paracap.core.environment import turn_off_telemetry

turn_off_telemetry()

from paracap.core.errors import ParacapError
from paracap.inference.captioner import Captioner as load
'''


def export_bundle(
    folder: Path,
    policy: Policy,
    vocabulary: Vocabulary,
    encoder: AnyEncoder,
    decode: DecodeSettings,
    check_photos: Sequence[ImageSource] | Regions,
) -> float:
    """Write the bundle, unless it disagrees with PyTorch on `check_photos` or their regions. Returns the difference."""
    vocabulary = policy.vocabulary or vocabulary
    with replacing_folder(folder) as draft:
        for file in encoder_files(encoder.folder, encoder.info):
            shutil.copyfile(file, draft / file.name)
        export_decoder(policy, draft)
        vocabulary.save(draft / VOCABULARY)
        _copy_runtime(draft, vocabulary)
        write_manifest(draft, policy.settings.policy, encoder.info, decode)
        bundle = Captioner(draft)
        if not isinstance(check_photos, Regions):
            check_photos = bundle.encoder.encode([bundle.encoder.read(photo) for photo in check_photos])
        return check_decoder(policy, bundle, check_photos)


def _copy_runtime(bundle: Path, vocabulary: Vocabulary) -> None:
    package, copy = Path(str(files("paracap"))), bundle / "source" / "paracap"
    for pattern in RUNTIME_SOURCE:
        for file in package.glob(pattern):
            write_text(copy / file.relative_to(package), file.read_text(encoding="utf-8"))
    write_text(copy / "__init__.py", RUNTIME_INIT)
    write_text(bundle / "requirements.txt", "\n".join(RUNTIME_REQUIREMENTS + vocabulary.requirements) + "\n")
