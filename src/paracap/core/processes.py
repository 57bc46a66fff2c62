"""MERGED: Tell whether another process lives or why it stopped, and end with it.

Take a port, or say plainly why not.
"""

import errno
import os
import re
import socket
import threading
import time

import psutil

from paracap.core.errors import ParacapError


def is_alive(pid: int, since: float = float("inf")) -> bool:
    """`since` is a time when the process is known to have run. A younger one has only inherited its number."""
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


LOOPBACK = "127.0.0.1"


def listen(host: str, port: int, what: str, flag: str = "--port") -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ParacapError(
                f"Port {port} is taken, so {what} cannot start.", f"Stop what uses it, or choose another with {flag}."
            ) from None
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise ParacapError(
            f"{host}, port {port}, cannot be used for {what}: {reason}.", f"Check the address and {flag}."
        ) from None
