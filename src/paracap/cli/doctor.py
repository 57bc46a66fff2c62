"""`paracap doctor`."""

import typer

from paracap.core.escape import for_terminal, without_logins


def doctor() -> None:
    """Check this machine, the workspace and its servers.

    It changes nothing, and says how to mend what it finds.
    The exit status is 1 if something is broken. What is merely absent, such as a GPU, does not count.
    """
    from paracap.pipeline.doctor import examine

    broken = []
    for subject, (state, said, hint) in examine():
        first, *rest = for_terminal(without_logins(f"{said}\n{hint}".strip())).splitlines()
        print(f"{'BROKEN' if state == 'broken' else state:8}{subject:18}{first}")
        print("".join(f"{'':26}{line}\n" for line in rest), end="", flush=True)
        if state == "broken":
            broken.append(subject)
    print(f"\nTo hint: {', '.join(broken)}." if broken else "\nNothing is broken.")
    if broken:
        raise typer.Exit(1)
