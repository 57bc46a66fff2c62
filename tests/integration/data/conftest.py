from tests.unit.data.conftest import folder

__all__ = ["folder"]
