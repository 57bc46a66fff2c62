"""MLflow's server with paracap's access checks. `mlflow server --app-name` finds these by their entry points.

MLflow itself lets every page on localhost use the browser's login, whatever `--cors-allowed-origins` says.
"""

import hmac
import os
from base64 import b64decode
from contextlib import suppress

from filelock import FileLock
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from paracap.core.addresses import SECRET_FILE, USER

from .guard import same_origin_only

SECRET_VARIABLE = "PARACAP_SERVER_SECRET"
# A browser remembers a login that a request has used, as if it had been typed at its prompt.
SIGN_IN = f"""const request = new XMLHttpRequest();
request.open("GET", "/version?" + Date.now(), true, "{USER}", secret);
request.onloadend = enter;
request.send();"""
UNAUTHORIZED = PlainTextResponse(
    f"Open the link that `paracap up` printed. Or give what .paracap/{SECRET_FILE} holds, as the password of any user "
    "or in MLFLOW_TRACKING_TOKEN.",
    401,
    {"WWW-Authenticate": 'Basic realm="paracap up"'},
)


def create_app() -> ASGIApp:
    """For `paracap up`. MLflow's own accounts would need a second database, and hash the password at each request."""
    from mlflow.server.fastapi_app import app

    return behind_secret(app, os.environ[SECRET_VARIABLE])


def create_basic_auth_app() -> ASGIApp:
    """For infra/compose.yaml: MLflow's own accounts."""
    from mlflow.server import auth

    with FileLock("basic_auth.lock"):  # Each worker would create the accounts' database at the same moment.
        return same_origin_only(auth.create_app())


def behind_secret(app: ASGIApp, secret: str) -> ASGIApp:
    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] == "lifespan" or scope["path"] == "/health"
        is_allowed = is_open or hmac.compare_digest(_given_secret(Headers(scope=scope)), secret.encode())
        await (app if is_allowed else UNAUTHORIZED)(scope, receive, send)

    return same_origin_only(checked, SIGN_IN)


def _given_secret(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(value).partition(b":")[2]
    return value.encode("latin-1") if scheme.lower() == "bearer" else b""
