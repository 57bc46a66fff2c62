"""What every benchmark needs: the data, a fair comparison of two functions, and the file of results."""

import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from paracap.core.files import read_json, write_json

RESULTS = Path(__file__).with_name("results.json")
ROUNDS = 3


def data_folder() -> Path:
    if not os.environ.get("PARACAP_TEST_DATA"):
        sys.exit("Set PARACAP_TEST_DATA to the folder of real data sets (see docs/development.md).")
    return Path(os.environ["PARACAP_TEST_DATA"])


def compare(label: str, ours: Callable[[], object], peer: Callable[[], object]) -> dict[str, float]:
    """Median times. The two take turns, so that a machine's other work slows both alike."""
    rounds = [(*_timed(ours), *_timed(peer)) for _ in range(ROUNDS)]
    seconds, cpu_seconds, peer_seconds, peer_cpu_seconds = map(statistics.median, zip(*rounds, strict=True))
    times, times_by_cpu = peer_seconds / seconds, peer_cpu_seconds / cpu_seconds
    print(f"{label}: {seconds:.3f} s against {peer_seconds:.2f} s, {times:.1f} times ({times_by_cpu:.1f} by CPU time)")
    return {"seconds": seconds, "peer_seconds": peer_seconds, "times": times, "times_by_cpu": times_by_cpu}


def record(key: str, figures: object) -> None:
    """Set one key of the results, and keep those of the other benchmarks."""
    write_json(RESULTS, (read_json(RESULTS) if RESULTS.exists() else {}) | {key: figures})


def peak_memory_mb() -> float:
    """This process's largest resident size so far."""
    status = Path("/proc/self/status")
    # On Linux, getrusage would count the parent's peak too.
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _timed(function: Callable[[], object]) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), _cpu_seconds()
    function()
    return time.perf_counter() - wall, _cpu_seconds() - cpu


def _cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
