"""Other processes on this machine: whether one is alive, why it stopped, and which ports they leave free."""

import os
import re
import socket
import threading
import time

import psutil

from paracap.core.errors import ParacapError

LOOPBACK = "127.0.0.1"


def is_alive(pid: int, since: float = float("inf")) -> bool:
    """`since` is a time when the process is known to have run. A younger one has only reused its id."""
    try:
        process = psutil.Process(pid)
        # Linux knows its own boot time only to the second.
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= since + 1
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


def end_with(pid: int) -> None:
    """End this process as soon as that one has gone."""

    def watch() -> None:
        while is_alive(pid):
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def last_error(output: str) -> str:
    """The line of a Python program's output that is likeliest to say why it stopped."""
    return (re.findall(r"(?m)^[\w.]+(?:Error|Exception): .*", output) or output.strip().splitlines() or ["-"])[-1]


def listen(host: str, port: int, what: str, flag: str = "--port") -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        hint = f"Check the address, stop what uses the port, or choose another with {flag}."
        raise ParacapError(f"Port {port} of {host} cannot be used for {what}: {reason}.", hint) from None


def is_healthy(url: str) -> bool:
    """Whether a server on loopback answers."""
    import httpx  # Too slow an import for every command.

    try:
        return httpx.get(url, timeout=10, trust_env=False).is_success
    except httpx.HTTPError:
        return False
