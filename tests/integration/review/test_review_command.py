"""The command itself, with its model in the background."""

import re
import subprocess
import sys

import httpx
import pytest
from colour_service import until

from paracap.data.reviews import ReviewLog

pytestmark = pytest.mark.external


def test_it_drafts_the_workspaces_blank_item_and_a_saved_decision_outlives_a_kill(shop, colour_bundle):
    shop.stock(("mug", "red", "Our mug."), ("cap", "blue"))
    command = [sys.executable, "-m", "paracap", "review", "--port", "0", "--model", str(colour_bundle("cup"))]
    with subprocess.Popen(command, cwd=shop.workspace.root, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(filter(None, (re.search(r"http://\S+", line) for line in process.stderr)))[0]
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
                item = until(lambda: client.post("/api/next", json={"page": "page"}).json()["item"])
                verdict = {"item": item["id"], "id": "1", "reviewer": "first reviewer", "action": "accept"}
                client.post("/api/decide", json=item | verdict).raise_for_status()
        finally:
            process.kill()
    assert [(it.item, it.text) for it in ReviewLog(shop.workspace).decisions()] == [("cap", "A blue cup.")]
