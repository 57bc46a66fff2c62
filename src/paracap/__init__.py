"""Train, score, export and register a model that writes a paragraph about a photo.

The names in `__all__` are the whole public Python surface. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from paracap.errors import ParacapError
from paracap.privacy import turn_off_telemetry

if TYPE_CHECKING:
    from paracap.api import load, score

__all__ = ["ParacapError", "load", "score"]

turn_off_telemetry()


def __getattr__(name: str) -> object:
    # Lazy, because the command line imports this package before it can print its help.
    if name in __all__:
        return getattr(import_module("paracap.api"), name)
    raise AttributeError(f"module 'paracap' has no attribute {name!r}")
