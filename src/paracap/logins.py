"""Keep a password that was written into a server's address out of logs, tags and messages."""

import os
import re
from urllib.parse import unquote

ADDRESSES = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "PREFECT_API_URL")
_WEB_LOGIN = re.compile(r"(https?://)([^:/]*):(.*)@(.*)")


def separate_logins() -> None:
    """Move a login out of a web address, into the library's own variables. The libraries print addresses freely."""
    # MLflow would send the variables' login to the registry's server too.
    if not os.environ.get("MLFLOW_REGISTRY_URI") and (login := _take("MLFLOW_TRACKING_URI")):
        os.environ["MLFLOW_TRACKING_USERNAME"], os.environ["MLFLOW_TRACKING_PASSWORD"] = login
    if login := _take("PREFECT_API_URL"):
        os.environ["PREFECT_API_AUTH_STRING"] = ":".join(login)


def without_logins(text: str, mask: str = "***@") -> str:
    for name in ADDRESSES:
        # As it was typed, since a password with a bare / or space would escape the pattern below.
        if login := os.environ.get(name, "").partition("://")[2].rpartition("@")[0]:
            text = text.replace(f"{login}@", mask) if ":" in login and login[0] != "/" else text
    return re.sub(r"(?<=://)[^/\s]+@", mask, text)


def _take(name: str) -> tuple[str, str] | None:
    found = _WEB_LOGIN.fullmatch(os.environ.get(name, ""))
    if not found or not (found[2] and found[3]):
        return None
    os.environ[name] = found[1] + found[4]
    return unquote(found[2]), unquote(found[3])
