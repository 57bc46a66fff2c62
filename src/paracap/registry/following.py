"""SHIM: until its importers have moved."""

from paracap.registry.load import Found, NoSuchVersionError, Reference  # noqa: F401
