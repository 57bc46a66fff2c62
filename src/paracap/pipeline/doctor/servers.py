"""The servers that the environment names, and those of `paracap up`. Each is only read from."""

import os
from base64 import b64encode
from pathlib import Path

from paracap.core.addresses import address_of
from paracap.core.errors import ParacapError, causes
from paracap.core.escape import without_logins
from paracap.core.workspace import Workspace
from paracap.pipeline.doctor.finding import Finding
from paracap.registry.remote_errors import MLFLOW_LOGIN

SECONDS = 10
PREFECT_LOGIN = "PREFECT_API_AUTH_STRING, or PREFECT_API_KEY"


def mlflow(variable: str, things: str) -> Finding:
    """A search, because /health answers without a login. By MLflow's own client, for its logins and certificates."""
    address = os.environ[variable]
    kind = address.partition(":")[0].partition("+")[0]
    if kind in ("sqlite", "postgresql", "mysql", "mssql"):
        return _sql(variable)
    if kind not in ("http", "https"):
        return Finding("absent", f"{variable} is no web address or database, so it was not checked.")
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request

    route = f"/api/2.0/mlflow/{things}/search?max_results=1"
    try:
        login = get_default_host_creds(address)
        answer = http_request(login, route, "GET", max_retries=0, timeout=SECONDS, raise_on_status=False)
    except Exception as error:  # MLflow wraps some of its HTTP library's errors, and not others.
        raise _silent(variable, error) from None
    return _judge(variable, answer.status_code, answer.headers.get("content-type", ""), MLFLOW_LOGIN)


def prefect() -> Finding:
    import httpx

    variable, headers = "PREFECT_API_URL", {}
    if login := os.environ.get("PREFECT_API_AUTH_STRING"):
        headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
    elif key := os.environ.get("PREFECT_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    try:
        answer = httpx.get(f"{os.environ[variable].rstrip('/')}/hello", headers=headers, timeout=SECONDS)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise _silent(variable, error) from None
    return _judge(variable, answer.status_code, answer.headers.get("content-type", ""), PREFECT_LOGIN)


def standing(workspace: Workspace) -> Finding:
    import httpx

    routes = {"mlflow": "/health", "prefect": "/api/health"}
    addresses = {name: address for name in routes if (address := address_of(workspace, name))}
    if not addresses:
        return Finding("absent", "It runs no server here.", "It gives MLflow's UI, Prefect's, and the schedule.")
    for name, address in addresses.items():
        try:
            httpx.get(address + routes[name], timeout=SECONDS, trust_env=False).raise_for_status()
        except httpx.HTTPError:
            hint = f"Read {workspace.state / 'logs' / name}.log, and start it again."
            raise ParacapError(f"It is running, but {address} does not answer.", hint) from None
    return Finding("ok", f"Answering at {' and '.join(addresses.values())}.")


def _sql(variable: str) -> Finding:
    """Not through MLflow, which would make its tables."""
    from sqlalchemy import NullPool, create_engine, make_url
    from sqlalchemy.exc import SQLAlchemyError

    try:
        url = make_url(os.environ[variable])
        if (kind := url.get_backend_name()) == "sqlite" and not Path(url.database or "").is_file():
            return Finding("absent", f"{url.database} is not made yet.", "`paracap run` makes it.")
        patience = {"connect_timeout": SECONDS} if kind in ("postgresql", "mysql") else {}
        create_engine(url, poolclass=NullPool, connect_args=patience).connect().close()
    except ImportError as error:
        raise ParacapError(f"{variable} needs the package {error.name}.", "Install it.") from None
    except (SQLAlchemyError, ValueError) as error:
        raise _silent(variable, error) from None
    return Finding("ok", f"The database that {variable} names takes connections.")


def _judge(variable: str, status: int, content_type: str, login: str) -> Finding:
    address = without_logins(os.environ[variable], "")
    if status in (401, 403):
        raise ParacapError(f"{address} refuses with {status}.", f"Check {login}.")
    if status != 200 or "json" not in content_type:
        ending = ", which should end in /api," if variable == "PREFECT_API_URL" else ""
        raise ParacapError(
            f"{address} answers {status}, and not as expected.", f"Check {variable}{ending} and its log."
        )
    return Finding("ok", f"{address} answers.")


def _silent(variable: str, error: Exception) -> ParacapError:
    """Not in the error's own words, which may hold a password."""
    reason = next((it.strerror for it in causes(error) if isinstance(it, OSError) and it.strerror), None)
    return ParacapError(
        f"What {variable} names cannot be reached: {reason or type(error).__name__}.",
        "Start it, or correct the variable. With it unset, paracap needs no server.",
    )
