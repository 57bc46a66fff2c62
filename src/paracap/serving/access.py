"""Who may use the service: whoever has its token, or with no token, this machine's own programs."""

import hmac
import ipaddress
import re
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import Scope

from paracap.core.errors import ParacapError
from paracap.serving.answers import RefusedError

TOKEN_VARIABLE = "PARACAP_TOKEN"
# A load balancer or a kubelet has no token.
OPEN_PATHS = ("/health", "/ready")


class Access:
    def __init__(self, host: str, token: str) -> None:
        # A token that was read from a file usually ends in a newline, which no header can hold.
        self._token = token.strip().encode(errors="surrogateescape")
        if not self._token and not _is_loopback(host):
            raise ParacapError(
                f"Other machines could reach {host or 'every address'}, so the service needs a token.",
                f"Set {TOKEN_VARIABLE} to a long random string, such as `openssl rand -hex 32` prints.",
            )

    @property
    def needs_token(self) -> bool:
        return bool(self._token)

    def trusts(self, headers: Headers) -> bool:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode("latin-1"), self._token)
        return not self._token or (matches and scheme.lower() == "bearer")

    def check(self, method: str, path: str, headers: Headers, open_paths: Collection[str]) -> None:
        if not self._token:
            _refuse_other_sites(method, headers)
        elif path not in open_paths and not self.trusts(headers):
            mend = f"Send the service's {TOKEN_VARIABLE} in the header `Authorization: Bearer TOKEN`."
            raise RefusedError(401, "The token is missing or wrong.", mend, {"WWW-Authenticate": "Bearer"})


def _refuse_other_sites(method: str, headers: Headers) -> None:
    """Any page in the user's browser can post to loopback, or point its own name there and read the answers too."""
    host = headers.get("host", "")
    if not _is_loopback(re.sub(r":\d+$", "", host).removeprefix("[").removesuffix("]")):
        mend = f"Call it as localhost or 127.0.0.1. Behind a proxy, set {TOKEN_VARIABLE}."
        raise RefusedError(403, "With no token, the service answers only to a loopback name.", mend)
    own_origin = headers.get("origin", f"http://{host}") == f"http://{host}"
    own_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    if method not in ("GET", "HEAD") and not (own_origin and own_site):
        raise RefusedError(403, "Another site's page may not post to the service.", "Call it from that site's server.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_cross_origin(scope: Scope) -> bool:
    """Whether another origin's page made the request, other than by a link. Another local port may be another user."""
    headers = Headers(scope=scope)
    if site := headers.get("sec-fetch-site"):
        is_link = scope.get("method") == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("none", "same-origin") and not is_link
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
