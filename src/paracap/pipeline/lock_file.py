"""SHIM: until its importers have moved."""

from paracap.registry.lock_file import inputs, read_stages  # noqa: F401
