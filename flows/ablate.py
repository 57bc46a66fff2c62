"""The ablation flow: a task for each trial of a grid."""

import os
import traceback
from collections.abc import Sequence
from importlib import import_module

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from paracap.core.errors import ParacapError, first_few, from_os_error
from paracap.core.progress import note, progress_lines
from paracap.pipeline.sweeps.runs import record_ablation
from paracap.pipeline.sweeps.sweep import TABLE, Ablation
from paracap.pipeline.sweeps.trials import Trial, is_done, share_out
from paracap.registry.tracking import PREFECT_RUN

component = import_module("paracap.components.trial")


@task(task_run_name="{label}", cache_policy=NO_CACHE)
def run_trial(label: str, trial: Trial) -> bool:
    note(f"[{label}]")
    return component.run(trial)


def ablate(ablation: Ablation, trials: Sequence[Trial]) -> None:
    """A trial that fails stops no others. Its error is raised at the end."""
    failures: dict[str, ParacapError] = {}
    left = {str(trial) for trial in trials if not is_done(trial.reports)}
    advance = progress_lines("Trials", len(left))

    def attempt(trial: Trial) -> bool:
        try:
            # Asked first, so that waiting does not fill Prefect with tasks that did nothing.
            ended = component.is_free(trial) and run_trial(str(trial), trial)
        except Exception as error:
            failures[str(trial)] = _explained(error)
            note(f"It failed: {failures[str(trial)].cause}")
            ended = True
        advance(ended and str(trial) in left)
        return ended

    # The trials are not the flow's parameters, which Prefect would send to its server.
    @flow(name=f"{ablation.workspace.names().deployment}-ablate", flow_run_name=ablation.name)
    def each_trial() -> None:
        os.environ[PREFECT_RUN] = str(flow_run.id)
        share_out(trials, attempt)
        if failures:
            first = next(iter(failures.values()))
            raise ParacapError(f"Trials failed: {first_few(failures, separator='; ')}.\n{first.cause}", first.hint)

    try:
        each_trial()
    finally:
        if ablation.write_table():
            print((ablation.folder / TABLE).read_text(encoding="utf-8"), end="")
            note(f"The table and the curves are in {ablation.folder}.")
        record_ablation(ablation, failures)


def _explained(error: Exception) -> ParacapError:
    if isinstance(error, ParacapError):
        return error
    if isinstance(error, OSError):
        return from_os_error(error)
    traceback.print_exception(error)
    return ParacapError(f"It crashed with {error!r}.", "The traceback stands above.")
