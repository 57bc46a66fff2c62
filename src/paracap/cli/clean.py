"""`paracap clean`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from paracap.cli.tables import columns

if TYPE_CHECKING:
    from paracap.pipeline.clean import Plan


def clean(
    yes: Annotated[bool, typer.Option("--yes", help="Remove it without asking.")] = False,
    keep: Annotated[int, typer.Option(min=0, metavar="N", help="Keep the newest N versions too.")] = 0,
) -> None:
    """Free disk space. It says first what it would remove, and never touches a version with an alias."""
    from paracap.core.workspace import Workspace
    from paracap.pipeline.clean import carry_out, freed_bytes, in_units, planning
    from paracap.pipeline.recovery import sweep_drafts
    from paracap.registry.client import connect
    from paracap.registry.versions import Registry

    workspace = Workspace.find()
    with workspace.lock(), connect(workspace) as client:
        registry = Registry(client, workspace)
        with planning(registry, keep) as shown:
            _show(shown)
        if not shown.paths:
            return
        if not (yes or _agrees()):
            print("Nothing was removed. `paracap clean --yes` removes it.")
            return
        # Again, because somebody may have moved an alias while the question stood.
        with planning(registry, keep) as plan:
            agreed = set(shown.paths)
            paths = [path for path in plan.paths if path in agreed]
            freed = freed_bytes(paths)
            carry_out(paths)
        sweep_drafts(workspace)
    print(f"Freed {in_units(freed)}.")


def _agrees() -> bool:
    return sys.stdin.isatty() and typer.confirm("Remove it?", err=True)


def _show(plan: "Plan") -> None:
    from paracap.pipeline.clean import freed_bytes, in_units

    rows = [[what, in_units(freed_bytes(paths))] for what, paths in [*plan.parts.items(), ("In all", plan.paths)]]
    print(f"This can be removed:\n{columns(rows, '  ', str.rjust)}" if plan.parts else "There is nothing to remove.")
    for sentence in plan.left:
        print(sentence, flush=True)
