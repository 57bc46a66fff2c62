"""ASGI middleware that keeps other sites' pages from using a browser's login to MLflow or Prefect."""

from starlette.responses import HTMLResponse, PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from paracap.core.addresses import SIGN_IN_PATH
from paracap.serving.access import is_cross_origin

# The secret comes after the link's #, which a browser sends to no server, so it is in no access log.
SIGN_IN_PAGE = """<!doctype html><title>Signing in</title><script>
const secret = location.hash.slice(1), enter = () => location.replace("/");
{script}
</script>"""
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
