"""`paracap doctor`, `gpu-check`, `clean` and `upgrade`."""

import sys
from itertools import chain
from typing import Annotated

import typer

from paracap.cli.tables import columns
from paracap.core.escape import for_terminal, without_logins


def doctor() -> None:
    """Check this machine, the workspace and its servers.

    It changes nothing, and says how to fix what it finds.
    The exit status is 1 if something is broken. What is merely absent, such as a GPU, does not count.
    """
    from paracap.pipeline.doctor import examine

    broken = []
    for subject, state, details in examine():
        lines = for_terminal(without_logins(details.strip())).splitlines()
        print(f"{state:8}{subject:18}" + f"\n{'':26}".join(lines), flush=True)
        if state == "BROKEN":
            broken.append(subject)
    print(f"\nTo fix: {', '.join(broken)}." if broken else "\nNothing is broken.")
    if broken:
        raise typer.Exit(1)


def gpu_check() -> None:
    """Check that training and captioning on this machine's GPU agree with the CPU.

    The exit status is 1 if anything disagrees or cannot run there, and 2 if there is no GPU.
    """
    from paracap.pipeline.gpu_check import check_captioning, check_training, require_gpu

    gpu, all_agree = require_gpu(), True
    print(f"{gpu}. Each number is the largest difference from plain PyTorch on the CPU, relative to its size.")
    for job, agrees, detail in chain(check_training(gpu), check_captioning("cuda")):
        print(f"{'ok' if agrees else 'FAILED':8}{job:30}{detail}", flush=True)
        all_agree &= agrees
    if not all_agree:
        raise typer.Exit(1)


def clean(
    yes: Annotated[bool, typer.Option("--yes", help="Remove it without asking.")] = False,
    keep: Annotated[int, typer.Option(min=0, metavar="N", help="Keep the newest N versions too.")] = 0,
) -> None:
    """Free disk space. It says first what it would remove, and never touches a version with an alias."""
    from rich.filesize import decimal

    from paracap.core.workspace import Workspace
    from paracap.pipeline.clean import delete, freed_bytes, planning
    from paracap.pipeline.recovery import remove_stale_temp_files
    from paracap.registry.versions import open_registry

    workspace = Workspace.find()
    with workspace.lock(), open_registry(workspace) as registry:
        with planning(registry, keep) as shown:
            rows = [
                [what, decimal(freed_bytes(paths))] for what, paths in (shown.parts | {"In all": shown.paths}).items()
            ]
        table = f"This can be removed:\n{columns(rows, '  ', str.rjust)}"
        print(table if shown.parts else "There is nothing to remove.", *shown.left, sep="\n", flush=True)
        if not shown.parts:
            return
        if not (yes or _agrees()):
            print("Nothing was removed. `paracap clean --yes` removes it.")
            return
        # Again, because somebody may have moved an alias while the question stood.
        with planning(registry, keep) as plan:
            agreed = set(shown.paths)
            freed = freed_bytes(paths := [path for path in plan.paths if path in agreed])
            delete(paths)
        remove_stale_temp_files(workspace)
    print(f"Freed {decimal(freed)}.")


def _agrees() -> bool:
    return sys.stdin.isatty() and typer.confirm("Remove it?", err=True)


def upgrade() -> None:
    """Back up and migrate the databases of MLflow and Prefect, older versions' files, and dvc.yaml."""
    from paracap.core.workspace import Workspace
    from paracap.pipeline.dvc_file import update_dvc_file
    from paracap.registry.client import is_embedded
    from paracap.registry.databases import embedded_databases
    from paracap.registry.pyfunc import update_pyfuncs
    from paracap.registry.register import migrate_versions
    from paracap.registry.versions import open_registry

    workspace = Workspace.find()
    with workspace.lock():
        for database in embedded_databases(workspace):
            name, backup = workspace.relative(database.file), database.upgrade()
            print(f"Migrated {name}. Its backup is {backup.name}." if backup else f"{name} needs no upgrade.")
        if workspace.mlflow_database.exists() or not is_embedded():
            with open_registry(workspace) as registry:
                for version in migrate_versions(registry, everything=True):
                    print(f"Copied the files of version {version.version} out of its run, where `mlflow gc` reaches.")
                for version in update_pyfuncs(registry):
                    print(f"Replaced the code that MLflow runs for version {version.version}.")
        update_dvc_file(workspace)
