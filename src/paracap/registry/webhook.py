"""Notify a webhook of a failure, a verdict, a promotion, a drift or a falling acceptance rate.

The address comes from the environment and is never shown, since it is usually a secret and params.yaml is not.
"""

import html
import logging
import os
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from paracap.core.escape import without_logins
from paracap.core.progress import note

ADDRESS = "PARACAP_WEBHOOK_URL"
RETRY = Retry(
    total=2,
    backoff_factor=2,
    allowed_methods=["POST"],
    status_forcelist=[429, *range(500, 600)],
    raise_on_status=False,
    retry_after_max=60,
)


def payload(event: str, model: str, message: str, **details: object) -> dict[str, Any]:
    message = without_logins(message, "")  # A library may quote an address with its password.
    # Chat services show `text`, and would obey a <!channel> in a file's name.
    text = html.escape(f"{model}: {message}", quote=False)
    return {"event": event, "model": model, "message": message, "text": text, **details}


def notify(event: str, model: str, message: str, **details: object) -> bool:
    """Returns whether it was delivered. It never raises: a chat service that is down must not fail a run."""
    if not (address := os.environ.get(ADDRESS)):
        return False
    logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)  # It would log the address at each retry.
    try:
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(max_retries=RETRY))
            body = payload(event, model, message, **details)
            status = session.post(address, json=body, timeout=10, allow_redirects=False).status_code
    except Exception as error:  # A bad address, proxy or certificate file each raises its own kind.
        problem = f"check its address and any proxy ({type(error).__name__})"
    else:
        if status < 300:
            return True
        problem = f"it answered {status}"
    note(f"The webhook in {ADDRESS} was not told of the {event}: {problem}.")
    return False
