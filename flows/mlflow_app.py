"""MLflow's server behind the secret of `paracap up`. `mlflow server --app-name paracap` finds it by an entry point.

MLflow's own accounts need a second database, hash the password at each request, and trust every page on localhost.
"""

import hmac
import os
from base64 import b64decode
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from paracap.core.addresses import SECRET_FILE, USER

from .guard import guarded

SECRET_VARIABLE = "PARACAP_SERVER_SECRET"
# A browser remembers a login that a request has used, as if it had been typed at its prompt.
SIGN_IN = f"""const request = new XMLHttpRequest();
request.open("GET", "/version?" + Date.now(), true, "{USER}", secret);
request.onloadend = enter;
request.send();"""
REFUSAL = PlainTextResponse(
    f"Open the link that `paracap up` printed. Or give what .paracap/{SECRET_FILE} holds, as the password of any user "
    "or in MLFLOW_TRACKING_TOKEN.",
    401,
    {"WWW-Authenticate": 'Basic realm="paracap up"'},
)


def create_app() -> ASGIApp:
    from mlflow.server.fastapi_app import app

    return behind_secret(app, os.environ[SECRET_VARIABLE])


def behind_secret(app: ASGIApp, secret: str) -> ASGIApp:
    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] == "lifespan" or scope["path"] == "/health"
        is_allowed = is_open or hmac.compare_digest(_given_secret(Headers(scope=scope)), secret.encode())
        await (app if is_allowed else REFUSAL)(scope, receive, send)

    return guarded(checked, SIGN_IN)


def _given_secret(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(value).partition(b":")[2]
    return value.encode("latin-1") if scheme.lower() == "bearer" else b""
