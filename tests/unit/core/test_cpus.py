import os

import pytest

from paracap.core import environment as cpus
from paracap.inference.sessions import intra_op_threads


@pytest.fixture
def host(monkeypatch, tmp_path):
    """64 CPUs, of which the process is given eight."""
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(cpus, "CGROUP", tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    (tmp_path / "cpu").mkdir()
    return tmp_path


@pytest.mark.parametrize(
    ("files", "usable"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "10000 100000\n"}, 1),
        ({"cpu.max": "1600000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
    ],
)
def test_the_mask_and_the_quota_both_limit_the_cpus(host, files, usable):
    for name, content in files.items():
        (host / name).write_text(content)
    assert cpus.usable_cpus() == intra_op_threads() == usable


def test_onnx_runtime_chooses_its_threads_only_where_it_has_the_whole_host(host, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    assert intra_op_threads() == 0
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert intra_op_threads() == 3
