"""Tell a team of a failure, a verdict or a promotion.

The address comes from the environment and is never shown, since it is usually a secret and params.yaml is not.
"""

import html
import os
import time

import httpx

from paracap.logins import without_logins
from paracap.progress import note

ADDRESS = "PARACAP_WEBHOOK_URL"
SECONDS_BEFORE_TRIES = (0, 1, 4)


def tell(event: str, model: str, message: str, **details: object) -> None:
    """It never raises: a chat service that is down must not fail a run."""
    if not (address := os.environ.get(ADDRESS)):
        return
    message = without_logins(message, "")  # A library may quote an address with its password.
    # Chat services show `text`, and would obey a <!channel> in a file's name.
    text = html.escape(f"{model}: {message}", quote=False)
    body = {"event": event, "model": model, "message": message, "text": text, **details}
    for seconds in SECONDS_BEFORE_TRIES:
        time.sleep(seconds)
        try:
            answer = httpx.post(address, json=body, timeout=10)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError):
            problem = "it is not an http or https address"
            break
        except httpx.HTTPError as error:
            problem = type(error).__name__
            continue
        if answer.is_success:
            return
        problem = f"it answered {answer.status_code}"
        if answer.status_code < 500 and answer.status_code != 429:
            break
    note(f"The webhook in {ADDRESS} was not told of the {event}: {problem}.")
