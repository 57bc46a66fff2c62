"""Find out whether the Prefect server that PREFECT_API_URL names can be used, before any flow starts."""

from contextlib import suppress

import httpx
from packaging.version import InvalidVersion, Version
from prefect.client.base import ServerType
from prefect.client.orchestration import get_client

from paracap.core.errors import ParacapError

OLDEST_PREFECT = "3.6.29"  # `make check-servers` runs against it.


def require_usable_server() -> None:
    """Through Prefect's own client, which knows the user's profile, keys and certificates."""
    try:
        with get_client(sync_client=True) as client:
            if client.server_type == ServerType.CLOUD:
                client.read_flows(limit=1)
                return
            answer = client.api_version()
    except httpx.HTTPStatusError as error:
        if error.response.status_code not in (401, 403):
            raise
        raise ParacapError(
            "The Prefect server wants a login, and did not accept this one.",
            "Set PREFECT_API_AUTH_STRING to its USER:PASSWORD, or PREFECT_API_KEY for Prefect Cloud.",
        ) from None
    except ValueError:
        raise ParacapError(
            "What answers at PREFECT_API_URL is not Prefect's API.", "The address usually ends in /api."
        ) from None
    with suppress(InvalidVersion):
        if Version(answer) < Version(OLDEST_PREFECT):
            raise ParacapError(f"The server runs Prefect {answer}.", f"paracap needs {OLDEST_PREFECT} or later there.")
