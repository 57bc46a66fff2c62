"""SHIM: until its importers have moved."""

from paracap.registry.artifacts import BUNDLE_IN_MODEL, BUNDLE_TAG, FORMAT_TAG, REGISTRY_FORMAT  # noqa: F401
from paracap.registry.mlflow_internals import REDIRECTIONS  # noqa: F401
