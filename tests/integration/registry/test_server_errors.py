"""What a user reads when an address holds a password, or asks for a package that is not there."""

import os
import socket
import sys
import traceback

import pytest

from paracap.core.errors import ParacapError
from paracap.core.escape import separate_logins, without_logins
from paracap.pipeline import remote
from paracap.pipeline.scaffold import create_workspace
from paracap.registry.preflight import require_write_access

VARIABLES = ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD", "PREFECT_API_AUTH_STRING")


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    for name in VARIABLES:
        monkeypatch.setenv(name, "")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    return create_workspace(tmp_path, "demo", None, None)


def test_a_login_moves_from_a_web_address_into_the_librarys_variables(workspace, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://ann:p%40ss@mlflow.example/path")
    monkeypatch.setenv("PREFECT_API_URL", "http://bob:se:c/r@t@prefect.example/api")
    separate_logins()
    assert [os.environ[name] for name in VARIABLES] == ["ann", "p@ss", "bob:se:c/r@t"]
    assert os.environ["MLFLOW_TRACKING_URI"] == "https://mlflow.example/path"
    assert os.environ["PREFECT_API_URL"] == "http://prefect.example/api"


def test_only_logins_are_hidden(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := "postgresql://ann:a b/c@db/mlflow")
    assert without_logins(f"{uri} and s3://key:secret@bucket") == "postgresql://***@db/mlflow and s3://***@bucket"
    assert without_logins(text := "models:/shop@champion, file:///a@b, me@example.com") == text


def test_the_password_for_an_absent_server_is_in_no_message_or_traceback(workspace, monkeypatch):
    with socket.socket() as ours:  # Bound, so that nobody else has the port, and not listening.
        ours.bind(("127.0.0.1", 0))
        for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
            monkeypatch.setenv(name, f"http://ann:hunter2@127.0.0.1:{ours.getsockname()[1]}")
        with pytest.raises(ParacapError, match="does not answer") as caught:
            require_write_access(workspace)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_missing_database_driver_is_named(workspace, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql+psycopg:///mlflow?host=" + str(workspace.root))
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ParacapError, match=r"(?s)needs psycopg.*pip install 'psycopg\[binary\]'"):
        require_write_access(workspace)


def test_a_dvc_remote_on_s3_names_the_extra(workspace, monkeypatch):
    config = workspace.root / ".dvc" / "config"
    config.write_text(config.read_text() + "    remote = store\n['remote \"store\"']\n    url = s3://bucket\n")
    monkeypatch.setitem(sys.modules, "dvc_s3", None)
    with pytest.raises(ParacapError, match="s3 extra"):
        remote.push(workspace)
