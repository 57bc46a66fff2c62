"""What stands before paracap's own MLflow and Prefect servers: a sign-in page, and a refusal of other sites."""

from starlette.datastructures import Headers
from starlette.responses import HTMLResponse, PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from paracap.core.addresses import SIGN_IN_PATH

# The secret comes after the link's #, which a browser sends to no server, so it is in no access log.
SIGN_IN_PAGE = """<!doctype html><title>Signing in</title><script>
const secret = location.hash.slice(1), enter = () => location.replace("/");
{script}
</script>"""


def guarded(app: ASGIApp, sign_in_script: str) -> ASGIApp:
    """The script keeps `secret` for this origin, then calls `enter`. Never in a cookie: every local port gets those."""
    page = HTMLResponse(SIGN_IN_PAGE.format(script=sign_in_script))

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        if scope["type"] != "lifespan" and _is_from_another_site(scope):
            refusal = PlainTextResponse("Another site's page may not use this server.", 403)
            answer = refusal if scope["type"] == "http" else WebSocketClose()
        elif scope["type"] == "http" and scope["path"] == SIGN_IN_PATH:
            answer = page
        await answer(scope, receive, send)

    return guard


def _is_from_another_site(scope: Scope) -> bool:
    """Another port of this machine is another site, since it may be another user's. A link from one is let through."""
    headers = Headers(scope=scope)
    if site := headers.get("sec-fetch-site"):
        is_link = scope.get("method") == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("none", "same-origin") and not is_link
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
