"""Spare a process the garbage collector's full passes."""

import atexit
import gc


def collect_seldom() -> None:
    """PyTorch, MLflow and Prefect import a million objects that never die. Walking them is a quarter of a start.

    Young objects are collected as often as ever, so a loop's garbage does not pile up.
    """
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, max(old, 1000))
    atexit.register(gc.freeze)
