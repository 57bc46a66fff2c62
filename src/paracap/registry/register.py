"""Add the workspace's bundle to the registry. Any step may be interrupted, and doing it again changes nothing."""

import os
import shutil
from contextlib import suppress

from paracap.core.errors import ParacapError
from paracap.core.files import file_digest, read_json, remove, replacing
from paracap.core.plugins import is_plugin
from paracap.core.progress import note, working
from paracap.core.settings.params import flatten
from paracap.core.settings.schema import Settings
from paracap.core.workspace import Workspace
from paracap.evaluation.reports import DETAILS
from paracap.inference.manifest import bundle_digest, holds_training_texts, read_manifest, verify_files
from paracap.metrics.names import LABELS
from paracap.registry import artifacts
from paracap.registry.artifacts import MODELS, PROVENANCE, Artifact, beside_run
from paracap.registry.client import is_database, is_embedded, may_upload_data
from paracap.registry.clones import open_synced
from paracap.registry.gate import choose_first_champion
from paracap.registry.mlflow_internals import is_redirected, replace_location
from paracap.registry.promotion import PROMOTED_TAG, rollback_target
from paracap.registry.provenance import save_provenance
from paracap.registry.pyfunc import PYFUNC_FORMAT, PYFUNC_TAG, save_pyfunc
from paracap.registry.report import try_to_update_report
from paracap.registry.tracking import Tracker, scores
from paracap.registry.training_record import save_record
from paracap.registry.verdict_file import INHERITED_TAG, follow_attempts, read_verdict, write_verdict
from paracap.registry.versions import (
    CHALLENGER,
    COPIED_TAG,
    EXPERIMENT_TAG,
    Registry,
    Version,
    ignoring,
    is_intact,
)

# A version has this tag until it has been given its alias, so that a run that stopped between the two can finish.
UNPLACED_TAG = "paracap.unplaced"
MIN_SHARED_BYTES = 1_000_000


def register(workspace: Workspace, settings: Settings) -> None:
    """The caller holds the workspace's lock."""
    with open_synced(workspace) as registry:
        tracker = Tracker(registry.client, workspace)
        run = tracker.model_run(settings)
        # Here and not in evaluate: the reports may come from DVC's cache, and an unreachable server must not cost them.
        tracker.log_evaluation(run)
        follow_attempts(registry)
        known = registry.current()
        root = registry.root(known) if known else _new_root(registry, run)[0]
        save_provenance(root.part(PROVENANCE, bundle_digest(workspace.bundle)))  # First, so that no version lacks it.
        version = add_version(registry, run)
        save_record(registry, version)
        choose_first_champion(registry, version)
        write_verdict(registry, registry.resolve(str(version.version)))
        migrate_versions(registry)
        _share_files(registry, version)
        try_to_update_report(registry)


def add_version(registry: Registry, run: str) -> Version:
    """As the challenger, unless the registry has this bundle already."""
    if version := registry.current():
        _repair_files(registry, version)
    else:
        version = _create_version(registry, run)
    # One bundle can be scored again: on more test photos, or with another choice of metrics.
    stale = dict.fromkeys(key for key in version.scores if key.rpartition(".")[2] in LABELS or is_plugin(key))
    registry.set_tags(version, stale | _score_tags(registry.workspace))
    # A known version keeps whatever aliases people have given it, unless the model is left with none at all.
    tags = registry.tags(version)
    is_unplaced = UNPLACED_TAG in tags and not version.aliases and PROMOTED_TAG not in tags
    if is_unplaced or not any(it.aliases for it in registry.versions()):
        registry.client.set_registered_model_alias(registry.name, CHALLENGER, str(version.version))
    registry.set_tags(version, {UNPLACED_TAG: None})
    return registry.resolve(str(version.version))


def _create_version(registry: Registry, run: str) -> Version:
    bundle = registry.workspace.bundle
    manifest, digest = read_manifest(bundle), bundle_digest(bundle)
    verify_files(bundle, manifest)
    if holds_training_texts(bundle) and not may_upload_data(registry.workspace):
        raise ParacapError(
            "The bundle is from an earlier paracap and holds the training texts, so it is not sent to MLflow.",
            "`paracap run` exports it again without them.",
        )
    root, logged_model = _new_root(registry, run)
    model = root.part(MODELS, digest)
    # A deleted version leaves its files. MLflow would write into them, and so into those that share their links.
    if model.local:
        remove(model.local)
    # The files go first, so that a version never points at half a model.
    with working("Storing the model"), model.uploading() as folder:
        save_pyfunc(bundle, folder)
    tags = {artifacts.FORMAT_TAG: artifacts.REGISTRY_FORMAT, artifacts.BUNDLE_TAG: digest, UNPLACED_TAG: True}
    tags |= {PYFUNC_TAG: PYFUNC_FORMAT, "model.policy": manifest.policy}
    tags |= flatten(manifest.decode, "decode.") | _score_tags(registry.workspace)
    if os.environ.get("DVC_EXP_BASELINE_REV"):  # DVC sets both for the stages of an experiment.
        tags[EXPERIMENT_TAG] = os.environ.get("DVC_EXP_NAME") or "unnamed"
    number = 0
    if (tracked := read_verdict(registry)) and tracked.bundle == digest:  # Another registry has had it.
        number = 0 if is_redirected() else tracked.version
        if tracked.tags and not tracked.is_champion:
            tags |= tracked.tags | {INHERITED_TAG: True}
    return registry.create_version(model, run, tags, logged_model, number)


def _new_root(registry: Registry, run_id: str) -> tuple[Artifact, str | None]:
    """Where this run's versions go, and the id of the logged model that is that place, if any."""
    client, workspace = registry.client, registry.workspace
    run, name = client.get_run(run_id).info, f"versions-{run_id}"
    if not is_database(workspace):
        # An MLflow 3 server takes a source only from a run or from a logged model, which outlives its run.
        with ignoring("ENDPOINT_NOT_FOUND"):
            found = client.search_logged_models([run.experiment_id], f"name = '{name}'", max_results=1)
            model = found[0] if found else client.create_logged_model(run.experiment_id, name, run_id)
            if model.status != "READY":
                client.finalize_logged_model(model.model_id, "READY")
            return Artifact(workspace, model.artifact_location), model.model_id
        if (in_run := Artifact(workspace, run.artifact_uri)).local:  # MLflow 2 takes a local one only from a run.
            return in_run, None
    return Artifact(workspace, beside_run(run.artifact_uri, run_id)), None


def _score_tags(workspace: Workspace) -> dict[str, str]:
    """The scores, and the signatures that say which references they were taken on."""
    details = read_json(workspace.reports / DETAILS)
    signatures = {f"{split}.signature": found["signature"] for split, found in details.items()}
    return {key: str(value) for key, value in scores(workspace.reports).items()} | signatures


def _repair_files(registry: Registry, version: Version) -> None:
    """Exporting a damaged version again gives the same bundle, which would otherwise be skipped as known."""
    bundle, stored = registry.workspace.bundle, registry.bundle(version).local
    if stored and not is_intact(stored, bundle_digest(bundle)):
        verify_files(bundle, read_manifest(bundle))
        with replacing(stored) as temp:
            shutil.copytree(bundle, temp)
        note(f"The files of version {version.version} were damaged or gone, and have been replaced.")


def _share_files(registry: Registry, version: Version) -> None:
    """Hard-link its encoder, which is most of a bundle, to that of the version before it or of one with an alias.

    Each version is still a whole folder that can be copied or deleted by itself.
    """
    bundle, others = registry.own_bundle(version), [it for it in registry.versions() if it.version != version.version]
    for other in reversed(others):
        if bundle and (other.aliases or other == others[-1]) and (earlier := registry.own_bundle(other)):
            # Its files may have been cleaned away, or the disk may have no hard links. A copy does as well.
            with suppress(ParacapError, OSError):
                for name, digest in read_manifest(bundle).files.items() & read_manifest(earlier).files.items():
                    stat = (bundle / name).stat()
                    if (
                        stat.st_nlink == 1
                        and stat.st_size >= MIN_SHARED_BYTES
                        and file_digest(earlier / name) == digest
                    ):
                        with replacing(bundle / name) as temp:
                            temp.hardlink_to(earlier / name)


def migrate_versions(registry: Registry, everything: bool = False) -> list[Version]:
    """Copy the files of versions of format 1 out of their runs, and return those versions. The runs keep theirs.

    On a disk the copies are hard links, and cost nothing. On a server each is a download and an upload, so without
    `everything` only the versions with an alias, and the one that a rollback would return to, are copied there.
    """
    previous, copied = rollback_target(registry), []
    for version in (it for it in registry.versions() if it.is_in_run and it.bundle):
        old = registry.root(version)
        new = Artifact(registry.workspace, beside_run(old.root, version.run_id))
        if not (everything or old.local or version.aliases or version == previous):
            continue
        if not (parts := [part for part in artifacts.PARTS if old.part(part, version.bundle).exists()]):
            continue
        for part in parts:
            old.part(part, version.bundle).copy_to(new.part(part, version.bundle))
        if is_embedded() and old.local:  # So that MLflow's own `load_model` finds the copy too.
            replace_location(registry.workspace, *(root.part(MODELS, version.bundle).uri for root in (old, new)))
        else:
            registry.set_tags(version, {COPIED_TAG: "true"})
        copied.append(version)
    return copied
