"""`paracap doctor`."""

import typer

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
