import os
import sysconfig

import pytest

from paracap.core.environment import avoid_triton_without_compiler


@pytest.mark.parametrize(
    ("files", "disabled"), [([], "1"), (["gcc"], "1"), (["Python.h"], "1"), (["gcc", "Python.h"], None)]
)
def test_triton_is_used_only_with_a_compiler_and_pythons_headers(tmp_path, monkeypatch, files, disabled):
    for name in files:
        (tmp_path / name).touch(0o755)
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path)})
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    avoid_triton_without_compiler()
    assert os.environ.get("TORCH_DISABLE_NATIVE_JIT") == disabled
