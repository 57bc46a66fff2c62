"""Count the CPUs that this process may use. `os.cpu_count` counts the host's.

joblib has such a function, but a bundle carries this file, and captioning has no time for that import.
"""

import math
import os
from contextlib import suppress
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
# Under cgroup v2 and v1, the files that hold a container's quota of CPU time and its period.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def usable_cpus() -> int:
    """Those in the process's affinity mask, or as many as its container's quota pays for, if that is fewer."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # No quota is "max" under v2, and -1 under v1.
            quota, period = (int(number) for name in names for number in (CGROUP / name).read_bytes().split())
            if quota > 0:
                count = min(count, math.ceil(quota / period))
    return count
