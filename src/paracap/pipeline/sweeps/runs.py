"""A grid in MLflow: one run that holds the table, with a run nested in it for each trial.

A trial is recorded once it has ended, so no stop can leave a run open.
"""

from filelock import FileLock
from mlflow import MlflowClient

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, value_digest
from paracap.pipeline.sweeps.sweep import Ablation
from paracap.pipeline.sweeps.trials import Trial, is_done
from paracap.registry.client import connect
from paracap.registry.tracking import Tracker


def record_ablation(ablation: Ablation, failures: dict[str, ParacapError]) -> None:
    """Add what MLflow lacks. `failures` is keyed by the trial's label."""
    workspace = ablation.workspace
    with FileLock(workspace.state / "trials" / "mlflow.lock"), connect(workspace) as client:
        runs = _Runs(client, ablation)
        for trial in ablation.trials:
            if is_done(trial.reports):
                runs.add_trial(trial)
            elif str(trial) in failures:
                runs.add_failure(trial, failures[str(trial)])
        if ablation.folder.exists():
            client.log_artifacts(runs.parent, str(ablation.folder))


class _Runs(Tracker):
    def __init__(self, client: MlflowClient, ablation: Ablation) -> None:
        super().__init__(client, ablation.workspace)
        self.key = value_digest([ablation.name, [(str(trial), trial.reports.name) for trial in ablation.trials]])
        tags = {"paracap.ablation": self.key}
        self.parent = self._finished(tags) or self._start(f"ablate {ablation.name}", None, tags)
        client.set_terminated(self.parent)

    def add_trial(self, trial: Trial) -> None:
        if self._finished(self._tags(trial)):
            return
        run, result = self._start(str(trial), trial.settings(), self._tags(trial)), read_json(trial.result_file)
        self.log_hardware(run, result["hardware"])
        for figures in result["epochs"]:
            self.log_epoch(run, figures)
        scores = {f"{trial.scored_split}.{name}": it for name, it in result["scores"].items() if it is not None}
        self._log_metrics(run, scores)
        self.log_json(run, result, trial.result_file.name)
        self.client.set_terminated(run)

    def add_failure(self, trial: Trial, error: ParacapError) -> None:
        self.record_failure(self._start(str(trial), trial.settings(), self._tags(trial)), "trial", "FAILED", str(error))

    def _tags(self, trial: Trial) -> dict[str, str]:
        return {"mlflow.parentRunId": self.parent, "paracap.trial": value_digest([self.key, str(trial)])}

    def _finished(self, tags: dict[str, str]) -> str | None:
        search = " and ".join([*(f"tags.`{key}` = '{value}'" for key, value in tags.items()), "status = 'FINISHED'"])
        return next((run.info.run_id for run in self.client.search_runs([self.experiment], search)), None)
