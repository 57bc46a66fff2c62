"""Access checks in front of MLflow's and Prefect's servers. `mlflow server --app-name` finds its apps by entry point.

MLflow itself lets every page on localhost use the browser's login, whatever `--cors-allowed-origins` says.
"""

import hmac
import os
from base64 import b64decode
from contextlib import suppress

from filelock import FileLock
from starlette.datastructures import Headers
from starlette.responses import HTMLResponse, PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from paracap.core.addresses import SECRET_FILE, SIGN_IN_PATH, USER
from paracap.serving.access import is_cross_origin

SECRET_VARIABLE = "PARACAP_SERVER_SECRET"
# The secret comes after the link's #, which a browser sends to no server, so it is in no access log.
SIGN_IN_PAGE = """<!doctype html><title>Signing in</title><script>
const secret = location.hash.slice(1), enter = () => location.replace("/");
{script}
</script>"""
# A browser remembers a login that a request has used, as if it had been typed at its prompt.
MLFLOW_SIGN_IN = f"""const request = new XMLHttpRequest();
request.open("GET", "/version?" + Date.now(), true, "{USER}", secret);
request.onloadend = enter;
request.send();"""
UNAUTHORIZED = PlainTextResponse(
    f"Open the link that `paracap up` printed. Or give what .paracap/{SECRET_FILE} holds, as the password of any user "
    "or in MLFLOW_TRACKING_TOKEN.",
    401,
    {"WWW-Authenticate": 'Basic realm="paracap up"'},
)
FORBIDDEN = PlainTextResponse("Another site's page may not use this server.", 403)


def same_origin_only(app: ASGIApp, sign_in_script: str | None = None) -> ASGIApp:
    """The script keeps `secret` for this origin, then calls `enter`. Never in a cookie: every local port gets those."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        if scope["type"] != "lifespan" and is_cross_origin(scope):
            answer = FORBIDDEN if scope["type"] == "http" else WebSocketClose()
        elif sign_in_script and scope["type"] == "http" and scope["path"] == SIGN_IN_PATH:
            answer = HTMLResponse(SIGN_IN_PAGE.format(script=sign_in_script))
        await answer(scope, receive, send)

    return guard


def mlflow_with_secret() -> ASGIApp:
    """For `paracap up`. MLflow's own accounts would need a second database, and hash the password at each request."""
    from mlflow.server.fastapi_app import app

    return behind_secret(app, os.environ[SECRET_VARIABLE])


def mlflow_with_accounts() -> ASGIApp:
    """For infra/compose.yaml: MLflow's own accounts."""
    from mlflow.server import auth

    with FileLock("basic_auth.lock"):  # Each worker would create the accounts' database at the same moment.
        return same_origin_only(auth.create_app())


def behind_secret(app: ASGIApp, secret: str) -> ASGIApp:
    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] == "lifespan" or scope["path"] == "/health"
        is_allowed = is_open or hmac.compare_digest(_given_secret(Headers(scope=scope)), secret.encode())
        await (app if is_allowed else UNAUTHORIZED)(scope, receive, send)

    return same_origin_only(checked, MLFLOW_SIGN_IN)


def _given_secret(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(value).partition(b":")[2]
    return value.encode("latin-1") if scheme.lower() == "bearer" else b""
