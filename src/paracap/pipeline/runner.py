"""`paracap run`: check what can be checked at once, and start Prefect only if DVC has work for it."""

import os
from collections.abc import Sequence
from importlib import import_module

from paracap.core.files import write_text
from paracap.core.progress import note
from paracap.core.settings.params import edit_params, settings_from_edit
from paracap.core.settings.schema import Settings
from paracap.core.workspace import Workspace
from paracap.data.readers import require_data
from paracap.encoders.sources import encoder_source, local_folder
from paracap.pipeline import dvc_repo, journal
from paracap.pipeline.inputs import (
    provide_rewards,
    watch,
    watch_feature_inputs,
    watch_photos,
    watch_section,
    watch_training_inputs,
)
from paracap.pipeline.old_outputs import has_old_output
from paracap.pipeline.stages import STAGES, require_team_access, run_component
from paracap.registry.databases import MLFLOW, Database


def run_pipeline(workspace: Workspace, assignments: Sequence[str] = ()) -> None:
    os.chdir(workspace.root)
    with workspace.lock():
        dvc_repo.recover(workspace)
        if preflight(workspace, assignments):
            note("Every stage is up to date.")
            # DVC cannot see the registry, which may have been emptied or swapped for a server's.
            run_component(workspace, "register")
            _run_gate(workspace, only_experiment=False)
        else:
            _run_flow(workspace, workspace.settings())
            _run_gate(workspace, only_experiment=True)


def _run_gate(workspace: Workspace, only_experiment: bool) -> None:
    """A flow's gate passes over an experiment's version. Whoever types `paracap run` has asked for its verdict."""
    # These load MLflow, which takes seconds.
    from paracap.registry.client import connect
    from paracap.registry.gate import run_gate
    from paracap.registry.versions import Registry

    if only_experiment:
        with connect(workspace) as client:
            version = Registry(client, workspace).holding(workspace.bundle)
        if not (version and version.experiment):
            return
    run_gate(workspace, asked=True)


def preflight(workspace: Workspace, assignments: Sequence[str] = ()) -> bool:
    """Returns whether every stage is up to date. The caller holds the lock."""
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        # Now, and not after an hour of encoding photos.
        Database(MLFLOW, workspace.mlflow_database).require_usable()
    with journal.recording(workspace, "preflight"):
        _apply(workspace, assignments)
        is_old = any(has_old_output(workspace, stage) for stage in STAGES)
        if not (up_to_date := not is_old and dvc_repo.is_up_to_date(workspace)):
            require_team_access(workspace)
        return up_to_date


def _apply(workspace: Workspace, assignments: Sequence[str]) -> None:
    """params.yaml is written only once the new settings are known to be good."""
    edited = edit_params(workspace.params_file, assignments) if assignments else None
    settings = workspace.settings() if edited is None else settings_from_edit(edited)
    data = settings.data
    require_data(workspace.root / data.path, workspace.root / data.images if data.images else None)
    provide_rewards(workspace, settings.train)
    encoder_source(settings.features, workspace.root)  # It raises if a file is missing.
    if edited is not None:
        write_text(workspace.params_file, edited)
    watch_inputs(workspace, settings)


def watch_inputs(workspace: Workspace, settings: Settings) -> None:
    """Bring dvc.yaml into step with the files that the settings name."""
    watch_feature_inputs(workspace, settings.features)
    watch_section(workspace, "evaluate")
    judge = settings.evaluate.judge and local_folder(settings.evaluate.judge, workspace.root)
    watch(workspace, "evaluate", [judge] if judge else [])
    watch_photos(workspace, settings.data)
    watch_training_inputs(workspace, settings)


def _run_flow(workspace: Workspace, settings: Settings) -> None:
    with import_module("paracap.flows.connection").using_prefect(workspace):
        flow = import_module("paracap.flows.train").train
        flow.with_options(name=f"{settings.names.deployment}-train")(str(workspace.root))
