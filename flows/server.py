"""The temporary Prefect server that a run uses when it is given none."""

import signal
import sys

from prefect.server.api.server import SubprocessASGIServer


def start_temporary_server() -> None:
    """Start it deaf to Ctrl-C. Flows in this process then find it, and Prefect stops it at exit.

    Ctrl-C reaches every process in the terminal. If it stopped the server, the flow would spend minutes trying to
    report that it had been interrupted. A child inherits blocked signals, whatever handlers it installs.
    """
    if sys.platform == "win32":
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        SubprocessASGIServer().start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
