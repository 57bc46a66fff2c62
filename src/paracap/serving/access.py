"""Who may use the service: whoever has its token, or with no token, this machine's own programs."""

import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.types import Scope

from paracap.core.errors import ParacapError
from paracap.serving.schemas import RefusedError

TOKEN_VARIABLE = "PARACAP_TOKEN"


class Access:
    def __init__(self, host: str, token: str) -> None:
        # A token that was read from a file usually ends in a newline, which no header can hold.
        self.token = token.strip().encode(errors="surrogateescape")
        if not self.token and not _is_loopback(host):
            hint = f"Set {TOKEN_VARIABLE} to a long random string, such as `openssl rand -hex 32` prints."
            raise ParacapError(f"Other machines could reach {host or 'the service'}, so it needs a token.", hint)

    def is_authorized(self, scope: Scope) -> bool:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode("latin-1"), self.token)
        return not self.token or (matches and scheme.lower() == "bearer")

    def check(self, scope: Scope, is_public: bool) -> None:
        if not is_public and not self.is_authorized(scope):
            hint = f"Send the service's {TOKEN_VARIABLE} in the header `Authorization: Bearer TOKEN`."
            raise RefusedError(401, "The token is missing or wrong.", hint, {"WWW-Authenticate": "Bearer"})
        if self.token:
            return
        # Any page in the user's browser can post to loopback, or by DNS rebinding read the answers too.
        if not _is_loopback(re.sub(r":\d+$", "", Headers(scope=scope).get("host", "")).strip("[]")):
            hint = f"Call it as localhost or 127.0.0.1. Behind a proxy, set {TOKEN_VARIABLE}."
            raise RefusedError(403, "With no token, the service answers only to a loopback name.", hint)
        if scope["method"] not in ("GET", "HEAD") and is_cross_origin(scope):
            raise RefusedError(403, "Another site's page may not post here.", "Call it from that site's server.")


def is_cross_origin(scope: Scope) -> bool:
    """Whether another origin's page made the request, other than by a link. Another local port may be another user."""
    headers = Headers(scope=scope)
    if site := headers.get("sec-fetch-site"):
        is_link = scope.get("method") == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("none", "same-origin") and not is_link
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
