"""`paracap doctor`."""

import typer

from paracap.inert import for_terminal
from paracap.logins import without_logins


def doctor() -> None:
    """Check this machine, the workspace and its servers.

    It changes nothing, and says how to mend what it finds.
    The exit status is 1 if something is broken. What is merely absent, such as a GPU, does not count.
    """
    from paracap.ops.doctor import examine

    broken = []
    for subject, (state, said, mend) in examine():
        first, *rest = for_terminal(without_logins(f"{said}\n{mend}".strip())).splitlines()
        print(f"{'BROKEN' if state == 'broken' else state:8}{subject:18}{first}")
        print("".join(f"{'':26}{line}\n" for line in rest), end="", flush=True)
        if state == "broken":
            broken.append(subject)
    print(f"\nTo mend: {', '.join(broken)}." if broken else "\nNothing is broken.")
    if broken:
        raise typer.Exit(1)
