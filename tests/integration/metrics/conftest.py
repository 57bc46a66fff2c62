import sys

import pytest

from paracap.core.errors import ParacapError
from paracap.metrics import meteor
from paracap.metrics.meteor import find_java


@pytest.fixture(scope="session")
def java():
    try:
        return find_java()
    except ParacapError:
        pytest.skip("Java is not installed")


@pytest.fixture
def no_java(tmp_path, monkeypatch):
    """A machine whose PATH is one empty folder, with a METEOR process of its own."""
    process = meteor.MeteorProcess(timeout=20)
    monkeypatch.setattr(meteor, "shared_process", process)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    yield tmp_path
    process.close()


@pytest.fixture
def install_java(no_java):
    """Put a few lines of Python on PATH under the name `java`."""

    def install(source):
        (no_java / "java").write_text(f"#!{sys.executable} -uS\nimport sys, time\n{source}\n")
        (no_java / "java").chmod(0o755)

    return install
