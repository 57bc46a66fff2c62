"""SHIM: until its importers have moved."""

from paracap.registry.tracking import TrainingLog  # noqa: F401
