"""Fetch files over HTTP, several at a time, with retries. A file is in its place whole, or not at all."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import httpx
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from paracap.core.files import replacing
from paracap.core.images import MAX_PHOTO_BYTES, UnreadablePhotoError, open_photo
from paracap.core.progress import progress

CONNECTIONS = 8
TIMEOUT_SECONDS = 30
RETRY_SECONDS = (1.0, 4.0, 15.0)
LONGEST_WAIT_SECONDS = 60
# Once this many of a host's files in a row have used up their retries, the rest are not worth the hours.
HOST_IS_DOWN_AFTER = 24
HOST_DOWN = "has stopped answering"

Verify = Callable[[Path], None]  # Raises DeadLinkError if the file is not what was asked for.


class DeadLinkError(Exception):
    """The server gave a final answer, and it is not the file."""


class UnreachableError(DeadLinkError):
    """The server gave no final answer, however often it was asked."""


def open_client() -> httpx.Client:
    agent = {"User-Agent": f"paracap/{version('paracap')}"}
    return httpx.Client(follow_redirects=True, timeout=TIMEOUT_SECONDS, headers=agent)


def download_items(urls: Mapping[Path, str]) -> dict[Path, str]:
    """Fetch those that are not there yet. Returns why each of the rest could not be had."""
    wanted = [target for target in urls if not target.exists()]
    failures_in_a_row: Counter[str] = Counter()

    def fetch(target: Path) -> str | None:
        host = urls[target].split("/")[2]
        if failures_in_a_row[host] >= HOST_IS_DOWN_AFTER:
            return f"{host} {HOST_DOWN}"
        try:
            download(client, urls[target], target, _verify_photo)
        except DeadLinkError as error:
            failures_in_a_row[host] = failures_in_a_row[host] + 1 if isinstance(error, UnreachableError) else 0
            return str(error)
        failures_in_a_row[host] = 0
        return None

    failures = {}
    # The client closes first, which ends the threads' waits after Ctrl-C.
    with (
        ThreadPoolExecutor(CONNECTIONS) as pool,
        open_client() as client,
        progress("Downloading photos", len(wanted)) as advance,
    ):
        for target, problem in zip(wanted, pool.map(fetch, wanted), strict=True):
            advance(1)
            if problem:
                failures[target] = problem
    return failures


def download(client: httpx.Client, url: str, target: Path, verify: Verify) -> None:
    for pause in (*RETRY_SECONDS, None):
        try:
            with replacing(target) as draft:
                _save(client, url, draft)
                verify(draft)
            return
        except httpx.HTTPStatusError as error:
            problem, asked = f"the server answered {error.response.status_code}", _asked_wait(error.response)
            if not (error.response.is_server_error or error.response.status_code in (408, 429)):
                raise DeadLinkError(problem) from None
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects, UnicodeError) as error:
            raise DeadLinkError(f"the address leads nowhere ({error})") from None
        except httpx.RequestError as error:
            problem, asked = f"the connection failed ({error or type(error).__name__})", 0
        if pause is None:
            raise UnreachableError(problem)
        until = time.monotonic() + max(pause, asked)
        while time.monotonic() < until and not client.is_closed:
            time.sleep(0.1)


def _save(client: httpx.Client, url: str, file: Path) -> None:
    with client.stream("GET", url) as response, file.open("wb") as saved:
        for chunk in response.raise_for_status().iter_bytes():
            saved.write(chunk)
            if saved.tell() > MAX_PHOTO_BYTES:
                raise DeadLinkError(f"it is larger than the limit of {MAX_PHOTO_BYTES // 10**6} MB")


def _asked_wait(response: httpx.Response) -> float:
    with suppress(InvalidHeader, ValueError):
        return Retry(retry_after_max=LONGEST_WAIT_SECONDS).parse_retry_after(response.headers.get("Retry-After", "0"))
    return 0


def _verify_photo(file: Path) -> None:
    # A server may answer "not found" or "log in" with a page and the status 200, which must not be kept as the photo.
    try:
        open_photo(file)
    except UnreadablePhotoError as error:
        raise DeadLinkError(error.reason) from None
