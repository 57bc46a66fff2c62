"""The model's versions in MLflow's registry, with their aliases, tags and files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from paracap.core.errors import ParacapError, first_few
from paracap.core.files import replacing
from paracap.core.progress import working
from paracap.core.workspace import Workspace
from paracap.inference.manifest import bundle_digest, read_manifest, verify_files
from paracap.registry.artifacts import (
    BUNDLE_IN_MODEL,
    BUNDLE_TAG,
    FORMAT_TAG,
    MODELS,
    REGISTRY_FORMAT,
    Artifact,
    beside_run,
)
from paracap.registry.client import connect

CHAMPION, CHALLENGER = "champion", "challenger"
VERDICT_TAG, REASON_TAG, AGAINST_TAG = "gate.verdict", "gate.reason", "gate.against"
# Names the data and the settings of a version's verdict. It is written once that has been acted on.
DECIDED_TAG = "paracap.judged"
# On a champion: how many challengers have been compared with it. On a challenger: its number, and what that was for.
ATTEMPTS_TAG, ATTEMPT_TAG = "paracap.attempts", "paracap.attempt"
EXPERIMENT_TAG = "paracap.experiment"
# A server cannot change a version's source, so this says that its files have been copied to `beside_run`.
COPIED_TAG = "paracap.copied"
NUMBER_TAG = "paracap.number"  # The one that it had in the registry that it came from.
REVIEWS_PREFIX, FALL_TAG = "reviews.", "reviews.fall"


@dataclass(frozen=True)
class Version:
    """The fields are those of `paracap models --json`."""

    version: int
    aliases: list[str]
    created: str
    policy: str | None
    scores: dict[str, float]  # Keyed as "val.cider".
    run_id: str | None
    bundle: str | None  # Its digest. None for a version that paracap did not add.
    verdict: str | None  # The gate's, if it has given one.
    reason: str | None
    against: int | None  # The champion that the gate compared it with.
    experiment: str | None  # The name of the `dvc exp run` that made it.
    is_in_run: bool  # Whether its files would be deleted with its run.
    reviews: dict[str, float]  # Keyed as "acceptance". Empty until a draft of it has been reviewed.
    acceptance_fall: str | None  # It says how far that rate fell, until it recovers.

    @property
    def how_to_use(self) -> str:
        number = self.version
        return f"To use it anyway, give `--model {number}`, or make it the champion with `paracap promote {number}`."


@contextmanager
def open_registry(workspace: Workspace, name: str | None = None) -> Iterator["Registry"]:
    with connect(workspace) as client:
        yield Registry(client, workspace, name)


class Registry:
    """One registered model: the workspace's, unless `name` is another's."""

    def __init__(self, client: MlflowClient, workspace: Workspace, name: str | None = None) -> None:
        self.client, self.workspace, self.name = client, workspace, name or workspace.names().model

    def model(self) -> RegisteredModel | None:
        with ignoring("RESOURCE_DOES_NOT_EXIST"):
            return self.client.get_registered_model(self.name)
        return None

    def ensure_model(self) -> None:
        if self.model() is None:
            self.client.create_registered_model(self.name, description="Writes a paragraph about a photo.")

    def create_version(
        self, model: Artifact, run: str, tags: dict[str, Any], logged_model: str | None = None, number: int = 0
    ) -> Version:
        """With that `number` if it is free, since train.start_from and every draft name a version by it."""
        self.ensure_model()
        tags = tags | {NUMBER_TAG: number} if number else tags
        while True:
            created = self.client.create_model_version(self.name, model.uri, run, tags, model_id=logged_model).version
            if int(created) >= number:
                return self.resolve(str(created))
            self.client.delete_model_version(self.name, created)  # MLflow counts on, and takes no number.

    def versions(self) -> list[Version]:
        """Oldest first."""
        if (model := self.model()) is None:
            return []
        found: list[ModelVersion] = []
        token = None
        while True:
            page = self.client.search_model_versions(f"name = '{self.name}'", max_results=1000, page_token=token)
            found += page
            if not (token := page.token):
                return sorted((_version(stored, model) for stored in found), key=lambda it: it.version)

    def current(self) -> Version | None:
        """The version that holds the workspace's bundle."""
        return self.with_bundle(bundle_digest(self.workspace.bundle))

    def with_bundle(self, digest: str) -> Version | None:
        return next((version for version in self.versions() if version.bundle == digest), None)

    def with_alias(self, alias: str) -> Version | None:
        model = self.model()
        if model is None or alias not in model.aliases:
            return None
        return _version(self.client.get_model_version(self.name, str(model.aliases[alias])), model)

    def resolve(self, reference: str) -> Version:
        """The version with this number or alias."""
        versions, name = self.versions(), reference.removeprefix("@")
        if not versions:
            raise ParacapError(f"No version of {self.name} is registered yet.", "Train one with `paracap run`.")
        for version in versions:
            if name in (str(version.version), *version.aliases):
                return version
        if name == CHAMPION:
            waiting = next((it for it in versions if CHALLENGER in it.aliases), versions[-1])
            why = "is from `dvc exp run`, so it waits for a person." if waiting.experiment else "has not been promoted."
            why = f"waits: {waiting.reason}" if waiting.reason else why
            raise ParacapError(f"{self.name} has no champion. Version {waiting.version} {why}", waiting.how_to_use)
        known = [*(alias for it in versions for alias in it.aliases), *(it.version for it in reversed(versions))]
        raise ParacapError(
            f"{reference} is not a bundle folder, nor a version or an alias of {self.name}.",
            f"Choose one of: {first_few(known, limit=8)}.",
        )

    def tags(self, version: Version) -> dict[str, str]:
        return self.client.get_model_version(self.name, str(version.version)).tags

    def set_tags(self, version: Version, tags: Mapping[str, str | None]) -> None:
        """None deletes a tag."""
        present = self.tags(version)
        for key, value in tags.items():
            if value is None and key in present:
                self.client.delete_model_version_tag(self.name, str(version.version), key)
            elif value != present.get(key):
                self.client.set_model_version_tag(self.name, str(version.version), key, value)

    def model_tag(self, key: str) -> str | None:
        return model.tags.get(key) if (model := self.model()) else None

    def set_model_tag(self, key: str, value: object) -> None:
        self.client.set_registered_model_tag(self.name, key, value)

    def run_of(self, version: Version) -> Run | None:
        """None once `mlflow gc` has removed it. With accounts, a server calls such a run forbidden."""
        with ignoring("RESOURCE_DOES_NOT_EXIST", "PERMISSION_DENIED"):
            return self.client.get_run(version.run_id) if version.run_id else None
        return None

    def root(self, version: Version) -> Artifact:
        stored = self.client.get_model_version(self.name, str(version.version))
        source = stored.source or ""
        if source.startswith("models:"):  # It was copied from another model.
            source = self.client.get_model_version_download_uri(self.name, str(version.version))
        root = source.rsplit("/", 2)[0]
        return Artifact(self.workspace, beside_run(root, version.run_id) if COPIED_TAG in stored.tags else root)

    def files(self, version: Version, part: str) -> Artifact:
        return self.root(version).part(part, version.bundle)

    def bundle(self, version: Version) -> Artifact:
        return self.files(version, MODELS) / BUNDLE_IN_MODEL

    def own_bundle(self, version: Version) -> Path | None:
        """Where the version's bundle is or was, if that is among this workspace's own MLflow files."""
        folder = self.bundle(version).local if version.bundle else None
        return folder if folder and folder.is_relative_to(self.workspace.mlflow_artifacts) else None

    def fetch_bundle(self, version: Version, downloads: Path | None = None) -> Path:
        """The version's bundle: where it lies if that is a local folder, or else a download, which is kept."""
        if version.bundle is None or version.run_id is None:
            raise ParacapError(f"Version {version.version} was not registered by paracap.", "Choose another version.")
        if int(self.tags(version).get(FORMAT_TAG, 1)) > REGISTRY_FORMAT:
            raise ParacapError(f"Version {version.version} was registered by a newer paracap.", "Upgrade paracap.")
        stored = self.bundle(version)
        if stored.local and not stored.local.exists():
            raise ParacapError(
                f"Version {version.version} has no bundle at {stored.local}. `paracap clean` may have removed it.",
                f"Choose another version, or make it again: `paracap restore {version.version} DIR`.",
            )
        kept = (downloads or self.workspace.state) / "bundles" / version.bundle[:16]
        if not (stored.local or is_intact(kept, version.bundle)):
            with replacing(kept) as temp, working("Downloading the model"), stored.downloading(kept.parent) as folder:
                folder.rename(temp)
        return stored.local or kept


@contextmanager
def ignoring(*error_codes: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code not in error_codes:
            raise


def is_intact(bundle: Path, digest: str) -> bool:
    with suppress(ParacapError):
        verify_files(bundle, read_manifest(bundle))
        return bundle_digest(bundle) == digest
    return False


def _version(stored: ModelVersion, model: RegisteredModel) -> Version:
    number, tags = int(stored.version), stored.tags
    return Version(
        version=number,
        aliases=sorted(alias for alias, target in model.aliases.items() if int(target) == number),
        created=datetime.fromtimestamp(stored.creation_timestamp / 1000, UTC).isoformat(timespec="seconds"),
        policy=tags.get("model.policy"),
        scores=_numeric_tags(tags, "val.", "test."),
        run_id=stored.run_id or None,
        bundle=tags.get(BUNDLE_TAG),
        verdict=tags.get(VERDICT_TAG),
        reason=tags.get(REASON_TAG),
        against=int(tags[AGAINST_TAG]) if tags.get(AGAINST_TAG, "").isdecimal() else None,
        experiment=tags.get(EXPERIMENT_TAG),
        is_in_run=f"/{stored.run_id}/artifacts/" in (stored.source or "") and COPIED_TAG not in tags,
        reviews={key.removeprefix(REVIEWS_PREFIX): value for key, value in _numeric_tags(tags, REVIEWS_PREFIX).items()},
        acceptance_fall=tags.get(FALL_TAG),
    )


def _numeric_tags(tags: Mapping[str, str], *prefixes: str) -> dict[str, float]:
    numbers = {}
    for key in sorted(key for key in tags if key.startswith(prefixes)):
        with suppress(ValueError):  # People add and edit tags in MLflow's UI.
            numbers[key] = float(tags[key])
    return numbers
