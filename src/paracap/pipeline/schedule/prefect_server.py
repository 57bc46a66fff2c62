"""Which Prefect server a command uses: one that the user names, that of `paracap up`, or a temporary one."""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import httpx

from paracap.core.addresses import address_of, log_in_to_up
from paracap.core.errors import ParacapError, causes
from paracap.core.escape import separate_logins, without_logins
from paracap.core.processes import last_error
from paracap.core.progress import note
from paracap.core.workspace import Workspace

# In a process of its own, because Prefect fixes its settings as it is imported.
ASK_PREFECT = """
import json
from prefect.settings import get_current_settings
print(json.dumps(get_current_settings().to_environment_variables(exclude_unset=True)))
"""
OWN_SERVER = "To use paracap's own server, set PREFECT_API_URL to nothing: `PREFECT_API_URL= paracap ...`."


def named_server() -> str | None:
    """The API that PREFECT_API_URL names, or else a Prefect profile or settings file, which then sets that variable."""
    if "PREFECT_API_URL" not in os.environ and _has_settings_file():
        done = subprocess.run([sys.executable, "-P", "-c", ASK_PREFECT], capture_output=True, text=True, check=False)
        if done.returncode:
            raise ParacapError(
                f"Prefect cannot read its settings: {last_error(done.stderr)}",
                f"`prefect config view` says more. {OWN_SERVER}",
            )
        settings = json.loads(done.stdout.splitlines()[-1])
        if settings.get("PREFECT_API_URL"):
            names = ("PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_API_AUTH_STRING")
            os.environ.update({name: settings[name] for name in names if name in settings})
            separate_logins()
    return os.environ.get("PREFECT_API_URL") or None


def _has_settings_file() -> bool:
    """Asking takes over a second, and makes ~/.prefect."""
    home = os.environ.get("PREFECT_HOME") or os.path.expanduser("~/.prefect")  # noqa: PTH111 (it never raises)
    files = (f"{home}/profiles.toml", "prefect.toml", "pyproject.toml", ".env")
    return "PREFECT_PROFILES_PATH" in os.environ or any(Path(file).is_file() for file in files)


@contextmanager
def using_prefect(workspace: Workspace, quietly: bool = False) -> Iterator[None]:
    """Flows are imported and run inside this."""
    # Prefect reads its settings as it is imported.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    logging.raiseExceptions = False  # Or it prints each log line that it could not send, after the run's own error.
    server = named_server()
    if not quietly:
        note("Starting Prefect")
    if not server:
        os.environ.setdefault("PREFECT_HOME", str(workspace.prefect_database.parent))
    standing = address_of(workspace, "prefect")
    if not server and standing:
        os.environ["PREFECT_API_URL"] = f"{standing}/api"
    elif not server:
        # Nobody will start this server again, so there is no use in waiting minutes for it.
        os.environ.setdefault("PREFECT_CLIENT_MAX_RETRIES", "2")
        os.environ.setdefault("PREFECT_SERVER_LOGGING_LEVEL", "CRITICAL")
        import_module("paracap.flows.server").start_temporary_server()
    log_in_to_up(workspace)
    try:
        if server:
            import_module("paracap.flows.team_server").require_usable_server()
        yield
    except (RuntimeError, httpx.HTTPError) as error:
        if isinstance(error, RuntimeError) and "Failed to reach API" not in str(error):
            raise
        # Prefect could not record a stage's error, which matters more. A full disk stops both.
        if stages := next((it for it in causes(error) if isinstance(it, ParacapError)), None):
            raise stages from None
        if server:
            raise ParacapError(
                f"The Prefect server {without_logins(server, '')}, from PREFECT_API_URL or your Prefect profile, "
                "does not answer.",
                f"Start it; what was finished is kept. {OWN_SERVER}",
            ) from None
        if standing:
            raise ParacapError(
                "`paracap up`, whose Prefect server this run used, has been stopped or restarted.",
                "Run again. What was finished is kept.",
            ) from None
        raise ParacapError(
            f"Prefect's temporary server failed: {str(error).partition(chr(10))[0] or repr(error)}",
            "Check the free space and memory, and run again. What was finished is kept.",
        ) from None
