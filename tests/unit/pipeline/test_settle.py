"""Waiting out a copy, on a clock that the test moves."""

import os
from types import SimpleNamespace

import pytest

from paracap.core.errors import ParacapError, TransientError
from paracap.pipeline import settle


@pytest.fixture
def wait(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "texts.csv").touch()

    def wait(copying_for, later_by=0):
        """The seconds that it waits, while a file grows and keeps an old modification time, as under `cp -p`."""
        clock = SimpleNamespace(passed=0.0)

        def sleep(seconds):
            clock.passed += seconds
            if clock.passed <= copying_for:
                (tmp_path / "data" / "photo.jpg").write_bytes(b"x" * int(clock.passed))
                os.utime(tmp_path / "data" / "photo.jpg", (0, 0))

        began = (tmp_path / "data" / "texts.csv").stat().st_ctime + later_by
        fake = SimpleNamespace(sleep=sleep, monotonic=lambda: clock.passed, time=lambda: began + clock.passed)
        monkeypatch.setattr(settle, "time", fake)
        settle.wait_until_unchanged([tmp_path / "data"], 60)
        return clock.passed

    return wait


def test_old_data_is_not_waited_for(wait):
    assert wait(copying_for=0, later_by=61) == 0


def test_it_waits_from_the_copys_last_change(wait):
    assert wait(copying_for=200) == 260


def test_a_file_server_whose_clock_is_ahead_costs_one_wait(wait):
    assert wait(copying_for=0, later_by=-86_400) == 60


def test_a_copy_that_never_ends_is_an_error(wait, monkeypatch):
    monkeypatch.setattr(settle, "POLL_SECONDS", 60)
    with pytest.raises(ParacapError, match="changing for 4 hours"):
        wait(copying_for=float("inf"))


def test_a_stage_whose_data_changes_under_it_fails_for_that_reason_and_is_retried(tmp_path):
    def read(arrives, fails):
        with settle.requiring_unchanged([tmp_path]):
            if arrives:
                (tmp_path / arrives).touch()
            if fails:
                raise ParacapError("A row is cut short.", "Fix it.")

    read(arrives=None, fails=False)
    with pytest.raises(ParacapError, match="cut short"):
        read(arrives=None, fails=True)
    for name, fails in (("a.jpg", False), ("b.jpg", True)):
        with pytest.raises(TransientError, match="changed while"):
            read(name, fails)
