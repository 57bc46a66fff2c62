"""What the service does for its page: attention, and the challenger."""

import threading
import weakref

import pytest
from colour_service import until

from paracap.registry.reference import Found, NoSuchVersionError
from paracap.serving import page, service, watcher

CHALLENGER = {"params": {"model": "challenger"}}


@pytest.fixture
def alias(colour_bundle):
    class Alias:
        noun, asked = None, 0

        def __call__(self):
            self.asked += 1
            if not (noun := self.noun):
                raise NoSuchVersionError("No such alias.", "Choose another.")
            return Found(f"shop/{noun}", noun, lambda spare: spare if noun == "broken" else colour_bundle(noun))

    return Alias()


def test_attention_comes_only_when_asked_for(start):
    client = start()
    (plain,) = client.caption("red").json()
    full, bad = client.caption("red", b"no photo", params={"attention": "true"}).json()
    assert full.pop("attention") == {
        "words": ["A ", "red ", "cup."],
        "boxes": [[0, 0, 0.5, 1], [0.5, 0, 1, 1]],
        "weights": [[0, 1], [1, 0], [0, 1]],
        "why_none": None,
    }
    assert (full, list(plain), list(bad)) == (plain, ["image", "paragraph", "model"], ["image", "error"])
    refused = client.caption("red", params={"model": "7"})
    assert (refused.status_code, list(refused.json())) == (422, ["error", "mend"])


def test_the_challenger_is_loaded_when_asked_for_and_follows_its_alias(start, alias):
    client = start(challenger=alias)
    assert (client.says(), client.get("/page/state").json()["model"], alias.asked) == ("A red cup.", "shop/1", 0)
    assert client.post("/challenger").json()["problem"] == "not_found"
    for noun, status in [("hat", 200), ("box", 200), ("broken", 503), (None, 404)]:
        alias.noun = noun
        said = f"A red {noun}." if status == 200 else "challenger"
        until(
            lambda it=(status, said): (
                (got := client.caption("red", **CHALLENGER)).status_code == it[0] and it[1] in got.text
            )
        )
    assert client.readiness() == {"ready": True, "model": "shop/1", "problem": None, "detail": None}
    assert (client.says(), client.metric("paracap_model_loads_total", outcome="failed")) == ("A red cup.", 0)


def test_an_idle_challenger_is_unloaded_and_comes_back(start, alias, monkeypatch):
    monkeypatch.setattr(service, "CHALLENGER_IDLE_SECONDS", 0)
    client, loaded = start(challenger=alias), []
    monkeypatch.setattr(watcher, "_warm_up", loaded.append)
    for alias.noun in ("hat", "box"):
        assert client.caption("red", **CHALLENGER).json()[0]["model"] == f"shop/{alias.noun}"
        model = weakref.ref(loaded.pop())
        until(lambda model=model: model() is None)


def test_a_silent_registry_holds_up_no_page_and_is_asked_once_at_a_time(start, alias, monkeypatch):
    answers = threading.Event()
    client = start(champion=lambda: answers.wait(120) and alias())
    alias.noun = "hat"
    monkeypatch.setattr(page, "LOOKUP_SECONDS", 0)
    assert [client.get("/page/state").json()["champion"] for _ in range(3)] == [None] * 3
    answers.set()
    assert until(lambda: alias.asked) == 1
    until(lambda: client.get("/page/state").json()["champion"] == "shop/hat")
    alias.noun = None
    until(lambda: client.get("/page/state").json()["champion"] is None)


def test_without_the_token_the_page_loads_and_tells_nothing(start, alias):
    client = start(token="secret", challenger=alias)
    assert "default-src 'none'" in client.get("/").raise_for_status().headers["Content-Security-Policy"]
    assert client.get("/page/state").json() == {"trusted": False}
    assert (client.post("/challenger").status_code, alias.asked) == (401, 0)
