"""`paracap promote` and `paracap rollback`."""

from typing import Annotated

import typer


def promote(version: Annotated[str, typer.Argument(help="A version's number, or an alias.")]) -> None:
    """Make a version the champion, whatever the gate said of it."""
    from paracap.core.progress import note
    from paracap.core.workspace import Workspace
    from paracap.registry import promotion
    from paracap.registry.client import connect
    from paracap.registry.versions import Registry

    workspace = Workspace.find()
    with connect(workspace) as client:
        registry = Registry(client, workspace)
        chosen = registry.resolve(version)
        earlier = promotion.promote(registry, chosen, "by `paracap promote`.")
    if earlier and earlier.version == chosen.version:
        print(f"Version {chosen.version} of {registry.name} is the champion already.")
        return
    if chosen.verdict not in (None, "passed"):
        note(f"The gate did not pass it. {chosen.reason}")
    elif chosen.against and earlier and chosen.against != earlier.version:
        note(f"It passed against version {chosen.against}, and was never compared with version {earlier.version}.")
    way_back = f" `paracap rollback` returns to version {earlier.version}." if earlier else ""
    print(f"Version {chosen.version} of {registry.name} is the champion.{way_back}")


def rollback() -> None:
    """Return to the champion before this one."""
    from paracap.core.workspace import Workspace
    from paracap.registry import promotion
    from paracap.registry.client import connect
    from paracap.registry.versions import Registry

    workspace = Workspace.find()
    with connect(workspace) as client:
        registry = Registry(client, workspace)
        print(f"Version {promotion.rollback(registry).version} of {registry.name} is the champion again.", flush=True)
