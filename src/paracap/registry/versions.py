"""The model's versions and aliases in MLflow's registry."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from paracap.core.errors import ParacapError, first_few
from paracap.core.files import read_json, remove, replacing, scratch_folder
from paracap.core.plugins import is_plugin
from paracap.core.progress import note, working
from paracap.core.settings.params import flatten
from paracap.core.workspace import Workspace
from paracap.evaluation.reports import DETAILS
from paracap.inference.manifest import bundle_digest, holds_training_texts, read_manifest, verify_files
from paracap.metrics.names import ALL_METRICS
from paracap.registry.client import may_upload_data, tracking_uri
from paracap.registry.local_registry import BUNDLE_IN_MODEL, BUNDLE_TAG, FORMAT_TAG, REGISTRY_FORMAT
from paracap.registry.tracking import scores
from paracap.registry.version_files import COPIED_TAG, beside_run, has_file, local_folder, new_root, part_path

CHAMPION, CHALLENGER = "champion", "challenger"
# A version has this tag until it has been given its alias, so that a run that was cut off between the two can finish.
UNPLACED_TAG = "paracap.unplaced"
VERDICT_TAG, REASON_TAG, AGAINST_TAG = "gate.verdict", "gate.reason", "gate.against"
EXPERIMENT_TAG = "paracap.experiment"
HISTORY_TAG = "paracap.champions"  # On the registered model.


@dataclass(frozen=True)
class Version:
    version: int
    aliases: list[str]
    created: str
    policy: str | None
    scores: dict[str, float]  # Keyed as "val.cider".
    run_id: str | None
    bundle: str | None  # Its digest. None for a version that paracap did not add.
    verdict: str | None  # The gate's. None if it was not judged.
    reason: str | None
    against: int | None  # The champion that it was judged against.
    experiment: str | None  # The name of the `dvc exp run` that made it.
    is_in_run: bool  # Whether its files would go with its run.

    @property
    def way_to_use(self) -> str:
        number = self.version
        return f"To use it anyway, give `--model {number}`, or make it the champion with `paracap promote {number}`."


class Registry:
    def __init__(self, client: MlflowClient, workspace: Workspace) -> None:
        self.client = client
        self.workspace = workspace
        self.name = workspace.names().model

    def versions(self) -> list[Version]:
        """Oldest first."""
        aliases = self._aliases()
        if aliases is None:
            return []
        found: list[ModelVersion] = []
        token = None
        while True:
            page = self.client.search_model_versions(f"name = '{self.name}'", max_results=1000, page_token=token)
            found += page
            if not (token := page.token):
                return sorted((_describe(stored, aliases) for stored in found), key=lambda it: it.version)

    def holding(self, bundle: Path) -> Version | None:
        digest = bundle_digest(bundle)
        return next((version for version in self.versions() if version.bundle == digest), None)

    def with_alias(self, alias: str) -> Version | None:
        aliases = self._aliases() or {}
        if alias not in aliases:
            return None
        return _describe(self.client.get_model_version(self.name, str(aliases[alias])), aliases)

    def tags(self, version: Version) -> dict[str, str]:
        return self.client.get_model_version(self.name, str(version.version)).tags

    def set_tags(self, version: Version, tags: Mapping[str, str]) -> None:
        for key, value in tags.items() - self.tags(version).items():
            self.client.set_model_version_tag(self.name, str(version.version), key, value)

    def model_tag(self, key: str) -> str | None:
        model = self._model()
        return model.tags.get(key) if model else None

    def set_model_tag(self, key: str, value: str) -> None:
        self.client.set_registered_model_tag(self.name, key, value)

    def register(self, run: str) -> None:
        """Add the workspace's bundle, as the challenger, unless the registry has seen it."""
        seen = self.holding(self.workspace.bundle)
        number = seen.version if seen else self._add_version(run)
        if seen is not None:
            self._refresh_scores(seen)
            self._mend_files(seen)
        aliases = self._aliases() or {}
        unplaced = UNPLACED_TAG in self.client.get_model_version(self.name, str(number)).tags
        # A known version keeps whatever aliases people have given it, unless the model is left with none at all.
        if (unplaced and number not in aliases.values()) or not aliases:
            self.client.set_registered_model_alias(self.name, CHALLENGER, str(number))
        if unplaced:
            self.client.delete_model_version_tag(self.name, str(number), UNPLACED_TAG)

    def resolve(self, reference: str) -> Version:
        """The version with this number or alias."""
        versions = self.versions()
        if not versions:
            raise ParacapError(f"No version of {self.name} is registered yet.", "Train one with `paracap run`.")
        for version in versions:
            if reference.removeprefix("@") in (str(version.version), *version.aliases):
                return version
        if reference.removeprefix("@") == CHAMPION:
            waiting = next((it for it in versions if CHALLENGER in it.aliases), versions[-1])
            raise ParacapError(f"{self.name} has no champion. {why_waiting(waiting)}", waiting.way_to_use)
        known = [*(alias for it in versions for alias in it.aliases), *(it.version for it in reversed(versions))]
        raise ParacapError(
            f"{reference} is not a bundle folder, nor a version or an alias of {self.name}.",
            f"Choose one of: {first_few(known, limit=8)}.",
        )

    def fetch_bundle(self, version: Version) -> Path:
        """The version's bundle on this machine: where it lies if that is a local folder, or else a kept download."""
        stored = self.client.get_model_version(self.name, str(version.version))
        if version.bundle is None or version.run_id is None:
            raise ParacapError(f"Version {version.version} was not registered by paracap.", "Choose another version.")
        if int(stored.tags.get(FORMAT_TAG, 1)) > REGISTRY_FORMAT:
            raise ParacapError(f"Version {version.version} was registered by a newer paracap.", "Upgrade paracap.")
        if local := self.local_bundle(version):
            if not local.exists():
                raise ParacapError(
                    f"The bundle of version {version.version} is not at {local}. `paracap clean` may have removed it.",
                    f"Choose another version, or make it again: `paracap restore {version.version} DIR`.",
                )
            return local
        kept = self.workspace.state / "bundles" / version.bundle[:16]
        if not _is_whole(kept, version.bundle):
            with replacing(kept) as draft, scratch_folder(kept.parent) as scratch, working("Downloading the model"):
                Path(self.files(version).download_artifacts(_bundle_path(version), str(scratch))).rename(draft)
        return kept

    def put_card(self, version: Version, card: Path) -> None:
        """Into the registry's copy of the bundle, where it is the one file outside the checksums."""
        self.files(version).log_artifact(str(card), _bundle_path(version))

    def files(self, version: Version) -> ArtifactRepository:
        """Its model, its training record and its provenance."""
        return self.store(self.root(version))

    def root(self, version: Version) -> str:
        root = self._source(version).rsplit("/", 2)[0]
        return beside_run(root, str(version.run_id)) if COPIED_TAG in self.tags(version) else root

    def local_bundle(self, version: Version) -> Path | None:
        """Where its bundle is or was, if that is on this machine's disks."""
        root = local_folder(self.root(version)) if version.bundle else None
        return root / _bundle_path(version) if root else None

    def store(self, uri: str) -> ArtifactRepository:
        # Not the client's own methods: its list_artifacts asks for something that MLflow 2 servers lack.
        return get_artifact_repository(uri, tracking_uri(self.workspace))

    def run_of(self, version: Version) -> Run | None:
        """None once `mlflow gc` has removed it."""
        return self._run(version.run_id) if version.run_id else None

    def has_file(self, run: str, path: str) -> bool:
        found = self._run(run)
        return found is not None and has_file(self.store(found.info.artifact_uri), path)

    def _run(self, run: str) -> Run | None:
        try:
            return self.client.get_run(run)
        except MlflowException as error:
            # With accounts, a server does not tell a run that is gone from one that is forbidden.
            if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "PERMISSION_DENIED"):
                return None
            raise

    def _source(self, version: Version) -> str:
        """Also of a version that was copied from another model."""
        return self.client.get_model_version_download_uri(self.name, str(version.version))

    def _add_version(self, run: str) -> int:
        bundle = self.workspace.bundle
        manifest, digest = read_manifest(bundle), bundle_digest(bundle)
        verify_files(bundle, manifest)
        if holds_training_texts(bundle) and not may_upload_data(self.workspace):
            raise ParacapError(
                "The bundle is from an earlier paracap and holds the training texts, so it is not sent to MLflow.",
                "`paracap run` exports it again without them.",
            )
        root, path = new_root(self.client, self.workspace, run), part_path("models", digest)
        source = f"{root.uri}/{path}"
        # A deleted version leaves its files. MLflow would write into them, and so into those that share their links.
        if left_over := local_folder(source):
            remove(left_over)
        # The files go first, so that a version never points at half a model.
        with scratch_folder(self.workspace.state) as scratch, working("Storing the model"):
            _save_pyfunc(bundle, scratch / "model")
            self.store(root.uri).log_artifacts(str(scratch / "model"), path)
        if self._aliases() is None:
            self.client.create_registered_model(self.name, description="Writes a paragraph about a photo.")
        tags = {FORMAT_TAG: REGISTRY_FORMAT, BUNDLE_TAG: digest, UNPLACED_TAG: True, "model.policy": manifest.policy}
        tags |= flatten(manifest.decode, "decode.") | self._score_tags()
        if os.environ.get("DVC_EXP_BASELINE_REV"):  # DVC sets both for the stages of an experiment.
            tags[EXPERIMENT_TAG] = os.environ.get("DVC_EXP_NAME") or "unnamed"
        return int(self.client.create_model_version(self.name, source, run, tags, model_id=root.model_id).version)

    def _mend_files(self, version: Version) -> None:
        """Exporting a damaged version again gives the same bundle, which would otherwise be passed over as seen."""
        bundle = self.workspace.bundle
        if (local := self.local_bundle(version)) and not _is_whole(local, bundle_digest(bundle)):
            verify_files(bundle, read_manifest(bundle))
            with replacing(local) as draft:
                shutil.copytree(bundle, draft)
            note(f"The files of version {version.version} were damaged or gone, and have been replaced.")

    def _score_tags(self) -> dict[str, str]:
        """The scores, and the signatures that say which references they were taken on."""
        details = read_json(self.workspace.reports / DETAILS)
        signatures = {f"{split}.signature": found["signature"] for split, found in details.items()}
        return {key: str(value) for key, value in scores(self.workspace.reports).items()} | signatures

    def _refresh_scores(self, version: Version) -> None:
        """One bundle can be scored again: on more test photos, or with Java now there for METEOR."""
        number, tags = str(version.version), self._score_tags()
        for key in version.scores.keys() - tags.keys():
            if key.rpartition(".")[2] in ALL_METRICS or is_plugin(key):
                self.client.delete_model_version_tag(self.name, number, key)
        self.set_tags(version, tags)

    def _aliases(self) -> dict[str, int] | None:
        """None if there is no such model yet."""
        model = self._model()
        return {alias: int(number) for alias, number in model.aliases.items()} if model else None

    def _model(self) -> RegisteredModel | None:
        try:
            return self.client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise


def why_waiting(version: Version) -> str:
    """For a version that is not the champion."""
    if version.reason:
        return f"Version {version.version} waits: {version.reason}"
    origin = "is from `dvc exp run`, so it waits for a person" if version.experiment else "has not been promoted"
    return f"Version {version.version} {origin}."


def _is_whole(bundle: Path, digest: str) -> bool:
    try:
        verify_files(bundle, read_manifest(bundle))
    except ParacapError:
        return False
    return bundle_digest(bundle) == digest


def _bundle_path(version: Version) -> str:
    return f"{part_path('models', str(version.bundle))}/{BUNDLE_IN_MODEL}"


def _save_pyfunc(bundle: Path, folder: Path) -> None:
    import mlflow.pyfunc

    mlflow.pyfunc.save_model(
        str(folder),
        python_model=str(files("paracap.registry") / "mlflow_model.py"),
        artifacts={"bundle": str(bundle)},
        pip_requirements=(bundle / "requirements.txt").read_text(encoding="utf-8").splitlines(),
    )


def _describe(stored: ModelVersion, aliases: dict[str, int]) -> Version:
    number, tags = int(stored.version), stored.tags
    return Version(
        version=number,
        aliases=sorted(alias for alias, target in aliases.items() if target == number),
        created=datetime.fromtimestamp(stored.creation_timestamp / 1000, UTC).isoformat(timespec="seconds"),
        policy=tags.get("model.policy"),
        scores={key: float(text) for key, text in sorted(tags.items()) if _is_score(key, text)},
        run_id=stored.run_id or None,
        bundle=tags.get(BUNDLE_TAG),
        verdict=tags.get(VERDICT_TAG),
        reason=tags.get(REASON_TAG),
        against=int(tags[AGAINST_TAG]) if tags.get(AGAINST_TAG, "").isdecimal() else None,
        experiment=tags.get(EXPERIMENT_TAG),
        is_in_run=f"/{stored.run_id}/artifacts/" in (stored.source or "") and COPIED_TAG not in tags,
    )


def _is_score(key: str, text: str) -> bool:
    """People add and edit tags in MLflow's UI, so a key alone does not promise a number."""
    try:
        float(text)
    except ValueError:
        return False
    return key.startswith(("val.", "test."))
