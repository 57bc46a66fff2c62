"""Keep `make test-fast` fast: a test here fails if it, or a fixture of its own, does what belongs in integration/."""

import socket
import subprocess
import sys
import traceback

import pytest


def _refuse(patch, owner, name, action):
    allowed = getattr(owner, name)

    def refused(*args, **kwargs):
        # Some libraries probe the machine as they are imported.
        if not any(frame.f_code.co_name == "_find_and_load" for frame, _ in traceback.walk_stack(None)):
            pytest.fail(f"A test that {action} belongs in tests/integration.")
        return allowed(*args, **kwargs)

    patch.setattr(owner, name, refused)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with pytest.MonkeyPatch.context() as patch:
        _refuse(patch, subprocess.Popen, "__init__", "starts a process")
        _refuse(patch, socket.socket, "listen", "starts a server")
        if "torch" in sys.modules:
            _refuse(patch, sys.modules["torch"].onnx, "export", "exports to ONNX")
        return (yield)


pytest_runtest_call = pytest_runtest_setup
