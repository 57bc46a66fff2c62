"""The login of `paracap up` in a real browser, before a stand-in for MLflow. test_up.py has the real servers."""

import socket
import threading
from contextlib import ExitStack

import httpx
import pytest
import uvicorn
from starlette.datastructures import Headers
from starlette.responses import HTMLResponse

from paracap.core.addresses import publishing
from paracap.core.workspace import Workspace
from paracap.flows.guard import behind_secret


@pytest.fixture
def site():
    """Starts a server. Returns its address, and the method, path and headers of each request that got through."""
    with ExitStack() as stack:

        def site(secret=None):
            heard = []

            async def app(scope, receive, send):
                heard.append((scope["method"], scope["path"], Headers(scope=scope)))
                await HTMLResponse("<h1>Inside</h1>")(scope, receive, send)

            listener = socket.create_server(("127.0.0.1", 0))
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            config = uvicorn.Config(behind_secret(app, secret) if secret else app, lifespan="off", log_config=None)
            server = uvicorn.Server(config)
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return address, heard

        yield site


def test_only_the_secret_gets_in(site):
    address, heard = site("key")
    with httpx.Client(base_url=address) as client:
        for wrong in ("", "Bearer", "Bearer ke", "Bearer keys", "key", "Basic key", "Basic é", "Basic a2V5Og=="):
            assert client.post("/api", headers={"Authorization": wrong.encode()}).status_code == 401
        assert client.get("/health/more").status_code == 401
        assert "key" not in client.get("/signin").text
        # A browser too old to say Sec-Fetch-Site.
        assert client.post("/api", auth=("any", "key"), headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
        assert not heard
        assert client.post("/api", auth=("any", "key"), headers={"Origin": address}).status_code == 200
        assert client.post("/api", headers={"Authorization": "Bearer key"}).status_code == 200


def test_one_step_signs_in_and_another_ports_page_can_neither_use_nor_learn_the_login(site, browser, tmp_path):
    (ours, heard), (theirs, overheard) = site("key"), site()
    workspace = Workspace(tmp_path, tmp_path)
    with browser.new_context() as context, publishing(workspace, {"mlflow": ours}, "key"):
        page = context.new_page()
        page.goto((workspace.state / "open-mlflow.html").as_uri(), wait_until="commit")
        page.wait_for_url(f"{ours}/")
        assert page.evaluate("fetch('/api/promote', {method: 'POST'}).then(it => it.status)") == 200

        page.goto(theirs)
        attempts = f"<iframe src='{ours}/ridden'></iframe><img src='{ours}/ridden'><a href='{ours}/linked'>Link</a>"
        page.set_content(f"{attempts}<form method=post action='{ours}/ridden'><button>Post</button></form>")
        page.evaluate(f"fetch('{ours}/ridden', {{method: 'POST', mode: 'no-cors', credentials: 'include'}})")
        with page.expect_navigation() as posted:
            page.click("button")
        assert posted.value.status == 403
        page.goto(theirs)
        page.set_content(attempts)
        with page.expect_navigation() as linked:
            page.click("a")
        assert linked.value.status == 200
    assert "/ridden" not in [path for _, path, _ in heard]
    assert not any(name in headers for *_, headers in overheard for name in ("authorization", "cookie"))
