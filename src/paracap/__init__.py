"""Train, score, export and register a model that writes a paragraph about a photo.

The names in `__all__` are the whole public Python surface. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from paracap.core.environment import avoid_triton_without_compiler, keep_loopback_off_proxies, turn_off_telemetry
from paracap.core.errors import ParacapError

if TYPE_CHECKING:
    from paracap.inference.inputs import ItemInput
    from paracap.metrics.base import Metric
    from paracap.policies.base import Loss, Policy
    from paracap.policies.recurrent import Attention, RecurrentPolicy
    from paracap.policies.region import RegionPolicy
    from paracap.registry.load import load
    from paracap.reporting.score import score

__all__ = [
    "Attention",
    "ItemInput",
    "Loss",
    "Metric",
    "ParacapError",
    "Policy",
    "RecurrentPolicy",
    "RegionPolicy",
    "load",
    "score",
]

# Lazy, because the command line imports this package before it can print its help.
_LAZY = {
    "ItemInput": "paracap.inference.inputs",
    "Metric": "paracap.metrics.base",
    "load": "paracap.registry.load",
    "score": "paracap.reporting.score",
    "Policy": "paracap.policies.base",
    "Loss": "paracap.policies.base",
    "RegionPolicy": "paracap.policies.region",
    "RecurrentPolicy": "paracap.policies.recurrent",
    "Attention": "paracap.policies.recurrent",
}

turn_off_telemetry()
keep_loopback_off_proxies()
avoid_triton_without_compiler()


def __getattr__(name: str) -> object:
    if name in _LAZY:
        return getattr(import_module(_LAZY[name]), name)
    raise AttributeError(f"module 'paracap' has no attribute {name!r}")
