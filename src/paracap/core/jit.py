"""Compile a loop with numba, once an install."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def compiled(function: Callable[_Parameters, _Result], **options: Any) -> Callable[_Parameters, _Result]:
    """The disk cache notices changes to the caller's file only, so functions that call each other share a file."""
    try:
        dispatcher = numba.njit(cache=True, **options)(function)
    except RuntimeError:
        # Neither the install nor the user's cache folder can be written, so every process compiles.
        dispatcher = numba.njit(cache=False, **options)(function)
    return cast(Callable[_Parameters, _Result], dispatcher)
