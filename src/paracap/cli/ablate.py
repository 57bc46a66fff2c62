"""`paracap ablate`."""

import os
from importlib import import_module
from typing import Annotated

import typer

from paracap.cli import completion


def ablate(
    grid: Annotated[
        str,
        typer.Argument(
            help="A YAML file, or a grid that comes with paracap, such as crl-paper.", autocompletion=completion.grids
        ),
    ],
    listing: Annotated[bool, typer.Option("--list", help="Say what would run, and stop.")] = False,
    variants: Annotated[
        list[str] | None, typer.Option("--variant", metavar="NAME", help="Run only this variant. Repeatable.")
    ] = None,
    seeds: Annotated[
        list[int] | None, typer.Option("--seed", metavar="N", help="Run only this seed. Repeatable.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Change every variant. Repeatable.", autocompletion=completion.settings
        ),
    ] = None,
) -> None:
    """Train and score a grid of variants and seeds, and write one table.

    Run it again to resume.
    """
    from paracap.cli.tables import columns
    from paracap.core.settings.sweep import find_grid
    from paracap.core.workspace import Workspace
    from paracap.flows.connection import using_prefect
    from paracap.pipeline.sweeps.sweep import Ablation
    from paracap.pipeline.sweeps.trials import is_done

    workspace, file = Workspace.find(), find_grid(grid)
    os.chdir(workspace.root)
    ablation = Ablation.plan(workspace, file, assignments or ())
    trials = ablation.part(variants or (), seeds or ())
    if listing:
        rows = [("Variant", "Seed", "State")]
        for trial in trials:
            state = "done" if is_done(trial.reports) else "to score" if is_done(trial.model) else "to train"
            rows.append((trial.cell.variant, str(trial.cell.seed), state))
        print(columns(rows))
        return
    with using_prefect(workspace):
        import_module("paracap.flows.ablate").ablate(ablation, trials)
