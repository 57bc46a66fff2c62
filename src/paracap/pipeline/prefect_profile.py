"""Find the Prefect server that the user has configured, without importing Prefect."""

import json
import os
import subprocess
import sys
from pathlib import Path

from paracap.core.errors import ParacapError
from paracap.core.escape import separate_logins
from paracap.core.processes import last_error

# In a process of its own, because Prefect fixes its settings as it is imported.
PRINT_SETTINGS = """
import json
from prefect.settings import get_current_settings
print(json.dumps(get_current_settings().to_environment_variables(exclude_unset=True)))
"""
OWN_SERVER_HINT = "To use paracap's own server, set PREFECT_API_URL to nothing: `PREFECT_API_URL= paracap ...`."


def configured_server() -> str | None:
    """The API that PREFECT_API_URL names, or else a Prefect profile or settings file, which then sets that variable."""
    if "PREFECT_API_URL" not in os.environ and _has_settings_file():
        done = subprocess.run([sys.executable, "-P", "-c", PRINT_SETTINGS], capture_output=True, text=True)
        if done.returncode:
            cause = f"Prefect cannot read its settings: {last_error(done.stderr)}"
            raise ParacapError(cause, f"`prefect config view` says more. {OWN_SERVER_HINT}")
        settings = json.loads(done.stdout.splitlines()[-1])
        if settings.get("PREFECT_API_URL"):
            names = ("PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_API_AUTH_STRING")
            os.environ.update({name: settings[name] for name in names if name in settings})
            separate_logins()
    return os.environ.get("PREFECT_API_URL") or None


def _has_settings_file() -> bool:
    """Asking Prefect takes over a second, and creates ~/.prefect."""
    home = os.environ.get("PREFECT_HOME") or os.path.expanduser("~/.prefect")  # noqa: PTH111 (it never raises)
    files = (f"{home}/profiles.toml", "prefect.toml", "pyproject.toml", ".env")
    return "PREFECT_PROFILES_PATH" in os.environ or any(Path(file).is_file() for file in files)
