"""Tell whether another process lives or why it stopped, and end with it."""

import os
import re
import threading
import time

import psutil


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
