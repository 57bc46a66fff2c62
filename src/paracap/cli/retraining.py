"""The commands that retrain: once, on a schedule here, and on a shared server's workers."""

from typing import Annotated
from urllib.parse import urlsplit

import typer

from paracap.core.errors import ParacapError


def retrain() -> None:
    """Do now what the schedule does: if there is new data, train a model and put it through the gate."""
    from paracap.core.workspace import Workspace
    from paracap.flows.connection import using_prefect

    workspace = Workspace.find()
    name = f"{workspace.settings().names.deployment}-retrain"
    with using_prefect(workspace):
        from paracap.flows.retrain import retrain

        retrain.with_options(name=name)()


def up(
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="MLflow's port.")] = 5000,
    prefect_port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="Prefect's port.")] = 4200,
) -> None:
    """Run MLflow's UI, Prefect and the retraining schedule, until Ctrl-C."""
    from paracap.core.workspace import Workspace
    from paracap.flows.up import up

    up(Workspace.find(), mlflow_port, prefect_port)


def deploy(
    pool: Annotated[str, typer.Option(metavar="NAME", help="A work pool of your Prefect server.")],
    git: Annotated[
        str | None, typer.Option(metavar="URL", help="Each run clones the workspace from here. Else it uses this path.")
    ] = None,
    branch: Annotated[str | None, typer.Option(metavar="NAME", help="The branch to clone.")] = None,
) -> None:
    """Register the retraining schedule with a shared Prefect server."""
    from paracap.core.addresses import configured_prefect
    from paracap.core.workspace import Workspace
    from paracap.flows.connection import using_prefect

    workspace = Workspace.find()
    if not configured_prefect():
        hint = "Set one of them, or use `paracap up`, which starts its own."
        raise ParacapError("Neither PREFECT_API_URL nor your Prefect profile names a server.", hint)
    if branch and not git:
        raise ParacapError("--branch has no use without --git.", "Give the repository's URL too.")
    if git and (parts := urlsplit(git)).scheme in ("http", "https") and "@" in parts.netloc:
        hint = "Leave them out, and give the workers an SSH key or a git credential helper."
        raise ParacapError("The URL holds credentials, which every reader of the deployment would see.", hint)
    with using_prefect(workspace):
        from paracap.flows.deploy import deploy

        print(deploy(workspace, pool, git, branch))
