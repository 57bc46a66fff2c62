"""MLflow runs: one for each trained model, and one for each failure that has no model to belong to.

A model's run is found by what its folder holds. Run ids never enter a DVC output, which would then differ each time.
"""

import getpass
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from paracap.core.errors import ParacapError
from paracap.core.escape import without_logins
from paracap.core.files import file_digest, read_json, value_digest
from paracap.core.settings.params import flatten
from paracap.core.settings.schema import Settings
from paracap.core.workspace import Workspace
from paracap.evaluation.reports import CONTROL_PLOT, DETAILS, METRICS, PREDICTIONS
from paracap.inference.manifest import ENCODER_INFO, read_manifest
from paracap.pipeline.inputs import input_digests
from paracap.registry.client import is_database, may_upload_data
from paracap.registry.open_runs import close_ownerless, owner_tag
from paracap.registry.own_code import code_tags, git_commit

HISTORY = "history.json"
TRAINING = "training.json"
PREFECT_RUN = "PARACAP_PREFECT_RUN"
FAILURE_TAGS = ("paracap.failed_stage", "paracap.error")


class Tracker:
    def __init__(self, client: MlflowClient, workspace: Workspace) -> None:
        self.client = client
        self.workspace = workspace
        self.experiment = self._experiment(workspace.names().experiment)
        close_ownerless(client, workspace)

    def start_training(self, settings: Settings, tags: Mapping[str, str] | None = None) -> str:
        """Open the run of the model that these settings and the workspace's data make."""
        encoder = read_json(self.workspace.encoder / ENCODER_INFO)
        tags = {
            **(tags or {}),
            "paracap.fingerprint": fingerprint(self.workspace, settings),
            "paracap.data": file_digest(self.workspace.photos_file),
            "paracap.encoder": "@".join(filter(None, [encoder["name"], encoder["revision"]])),
        }
        return self._start(f"{settings.model.policy}-{settings.train.objective}", settings, tags)

    def resume_training(self, settings: Settings, even_finished: bool) -> str:
        """Open again the run in which the train stage last stopped on this job, or else start one."""
        search = f"tags.`paracap.fingerprint` = '{fingerprint(self.workspace, settings)}'"
        search += " AND tags.`paracap.stage` = 'train' AND attributes.status != 'RUNNING'"
        found = self.client.search_runs([self.experiment], search, max_results=1)
        if not found or ("paracap.model" in found[0].data.tags and not even_finished):
            return self.start_training(settings, {"paracap.stage": "train"})
        run, stored = found[0].info.run_id, found[0].data
        resumes = {"paracap.resumes": int(stored.tags.get("paracap.resumes", 0)) + 1}
        self._set_tags(run, _lineage(self.workspace) | owner_tag(self.workspace, self.experiment) | resumes)
        self.client.update_run(run, "RUNNING")
        for key in stored.tags.keys() & FAILURE_TAGS:
            self.client.delete_tag(run, key)
        if not stored.params:
            self._log_settings(run, settings)
        return run

    def log_hardware(self, run: str, hardware: str) -> None:
        self._set_tags(run, {"paracap.hardware": hardware})

    def log_epoch(self, run: str, figures: Mapping[str, float]) -> None:
        self._log_metrics(run, {name: value for name, value in figures.items() if name != "epoch"}, figures["epoch"])

    def log_new_epochs(self, run: str, history: Iterable[Mapping[str, float]]) -> None:
        """An epoch comes twice if training was stopped between its report and its checkpoint."""
        logged = {(point.step, point.value) for point in self.client.get_metric_history(run, "val_cider")}
        for figures in history:
            if (figures["epoch"], figures["val_cider"]) not in logged:
                self.log_epoch(run, figures)

    def finish_training(self, run: str) -> None:
        self.log_new_epochs(run, read_json(self.workspace.model / HISTORY))
        self._set_tags(
            run, {f"paracap.{key}": value for key, value in read_json(self.workspace.model / TRAINING).items()}
        )
        self.client.set_tag(run, "paracap.model", _folder_digest(self.workspace.model))
        self.client.set_terminated(run)

    def model_run(self, settings: Settings) -> str:
        """The run of the workspace's model. It is made or completed now if MLflow did not see the training end."""
        search = f"tags.`paracap.model` = '{_folder_digest(self.workspace.model)}'"
        runs = self.client.search_runs([self.experiment], search, max_results=1)
        if runs and runs[0].info.status == "FINISHED":
            return runs[0].info.run_id
        run = self.resume_training(settings, even_finished=bool(runs))
        self.finish_training(run)
        return run

    def log_evaluation(self, run: str) -> None:
        """Bring the run's scores, decoding settings and reports up to date with the workspace's."""
        reports, decode = self.workspace.reports, read_manifest(self.workspace.bundle).decode
        details, with_data = read_json(reports / DETAILS), may_upload_data(self.workspace)
        evaluation = value_digest([read_json(reports / METRICS), details, decode.model_dump(), with_data])
        if self.client.get_run(run).data.tags.get("paracap.evaluation") == evaluation:
            return
        self._log_metrics(run, scores(reports))
        for name in (METRICS, CONTROL_PLOT):
            self.client.log_artifact(run, str(reports / name), "reports")
        self.log_json(run, details, f"reports/{DETAILS}")
        if with_data:
            self.client.log_artifacts(run, str(reports / PREDICTIONS), f"reports/{PREDICTIONS}")
        self.client.log_artifact(run, str(self.workspace.params_file))
        self._set_tags(run, flatten(decode, "decode.") | {"paracap.evaluation": evaluation})

    def log_json(self, run: str, figures: dict[str, Any], path: str) -> None:
        self.client.log_dict(run, figures if may_upload_data(self.workspace) else _without_texts(figures), path)

    def record_failure(self, run: str | None, stage: str, status: str, message: str) -> None:
        if run is None:
            settings = None
            with suppress(ParacapError):  # The settings may be what failed.
                settings = self.workspace.settings()
            run = self._start(f"{stage}-{status.lower()}", settings, {})
        if status == "FAILED" and not may_upload_data(self.workspace):
            message = "The reason may quote the data, so it is only in the command's output (mlflow.upload_data)."
        self._set_tags(run, dict(zip(FAILURE_TAGS, (stage, without_logins(message)[:5000]), strict=True)))
        self.client.set_terminated(run, status)

    def _start(self, name: str, settings: Settings | None, tags: dict[str, str]) -> str:
        tags = _lineage(self.workspace) | owner_tag(self.workspace, self.experiment) | tags
        run = self.client.create_run(self.experiment, tags=tags, run_name=name).info.run_id
        if settings is not None:
            self._log_settings(run, settings)
        return run

    def _log_settings(self, run: str, settings: Settings) -> None:
        # Decoding can change under one trained model, and MLflow lets a tag change but not a parameter.
        self._set_tags(run, flatten(settings.decode, "decode."))
        fixed = flatten(settings.model_dump(exclude={"decode"}))
        self.client.log_batch(run, params=[Param(key, str(value)) for key, value in fixed.items()])

    def _log_metrics(self, run: str, values: Mapping[str, float], step: float = 0) -> None:
        now = int(time.time() * 1000)
        self.client.log_batch(run, metrics=[Metric(key, value, now, int(step)) for key, value in values.items()])

    def _set_tags(self, run: str, values: Mapping[str, Any]) -> None:
        self.client.log_batch(run, tags=[RunTag(key, str(value)) for key, value in values.items()])

    def _experiment(self, name: str) -> str:
        found = self.client.get_experiment_by_name(name)
        if found is None:
            # Without a server to choose, MLflow would put artifacts under whichever folder this process is in.
            location = self.workspace.mlflow_artifacts.as_uri() if is_database(self.workspace) else None
            return self.client.create_experiment(name, location)
        if found.lifecycle_stage != "active":
            raise ParacapError(
                f"The MLflow experiment {name} has been deleted.",
                f"Restore it with `mlflow experiments restore -x {found.experiment_id}`, or change names.experiment.",
            )
        return found.experiment_id


def fingerprint(workspace: Workspace, settings: Settings) -> str:
    """Names a training job: its settings and its data."""
    inputs = (workspace.photos_file, workspace.vocabulary_file, workspace.encoder / ENCODER_INFO, workspace.bank_file)
    digests = [*map(file_digest, inputs), *input_digests(workspace, settings)]
    return value_digest([settings.model_dump(include={"model", "train"}), digests])


def scores(reports: Path) -> dict[str, float]:
    """reports/metrics.json under dotted keys, without the scores that could not be computed."""
    return {key: value for key, value in flatten(read_json(reports / METRICS)).items() if value is not None}


def _without_texts(figures: dict[str, Any]) -> dict[str, Any]:
    """Less a trial's lists of paragraphs, and the commonest names and numbers that a model states."""
    return {
        key: _without_texts(value) if isinstance(value, dict) else value
        for key, value in figures.items()
        if key != "commonest" and not (isinstance(value, list) and any(isinstance(it, str) for it in value))
    }


def _folder_digest(folder: Path) -> str:
    return value_digest({file.name: file_digest(file) for file in folder.iterdir() if not file.name.startswith(".")})


def _lineage(workspace: Workspace) -> dict[str, str]:
    tags = code_tags() | {"mlflow.source.name": str(workspace.home)}
    with suppress(OSError, KeyError):  # A container's user may have no name.
        tags["mlflow.user"] = getpass.getuser()
    if commit := git_commit(workspace.home):
        tags["mlflow.source.git.commit"] = commit
    if PREFECT_RUN in os.environ:
        tags["paracap.prefect_run"] = os.environ[PREFECT_RUN]
    return tags
