"""What `paracap up` costs: the time until it is ready, its memory when idle, and a run that finds nothing new.

Give it a workspace whose last retraining has finished.
"""

import argparse
import signal
import socket
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil

IDLE_SECONDS = 20
ENDED = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


def measure(workspace: Path) -> None:
    with ExitStack() as held:
        mlflow, prefect = (
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(2)
        )
    command = [sys.executable, "-m", "paracap", "up", f"--mlflow-port={mlflow}", f"--prefect-port={prefect}"]
    started = time.monotonic()
    with psutil.Popen(command, cwd=workspace, stdout=subprocess.PIPE, text=True) as up:
        try:
            if not any(line.startswith("Ready.") for line in up.stdout):
                sys.exit("FAILED: it did not start.")
            print(f"Ready in {time.monotonic() - started:.1f} s.", flush=True)
            seconds = idle_run(f"http://127.0.0.1:{prefect}/api", (workspace / ".paracap" / "up.secret").read_bytes())
            print(f"A run with nothing new takes {seconds:.1f} s.", flush=True)
            family = [up, *up.children(recursive=True)]
            busy = sum(sum(it.cpu_times()[:2]) for it in family if it.is_running())
            time.sleep(IDLE_SECONDS)
            family = [it for it in family if it.is_running()]
            busy = sum(sum(it.cpu_times()[:2]) for it in family) - busy
            resident = sum(it.memory_info().rss for it in family) / 1e9
            print(f"Idle, {len(family)} processes hold {resident:.2f} GB and use {busy / IDLE_SECONDS:.0%} of a core.")
        finally:
            up.send_signal(signal.SIGINT)


def idle_run(api: str, secret: bytes) -> float:
    """Seconds from when the worker takes it up until it has ended."""
    login = {"Authorization": f"Basic {b64encode(secret).decode()}"}
    with httpx.Client(base_url=api, headers=login, timeout=60, trust_env=False) as client:
        deployment = client.post("deployments/filter").json()[0]["id"]
        while (answer := client.post(f"deployments/{deployment}/create_flow_run", json={})).status_code == 503:
            time.sleep(0.5)
        taken = None
        while (state := client.get(f"flow_runs/{answer.json()['id']}").json()["state"])["type"] not in ENDED:
            taken = taken or (time.monotonic() if state["type"] != "SCHEDULED" else None)
            time.sleep(0.2)
    if state["name"] != "NothingNew" or taken is None:
        sys.exit(f"FAILED: the run ended as {state['name']}.")
    seconds = time.monotonic() - taken
    time.sleep(5)  # Its process ends a little after its state does.
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    measure(parser.parse_args().workspace)
