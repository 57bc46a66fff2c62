from math import isnan

import pytest
from colour_service import until
from two_shops import OURS, THEIRS, our_reference, photos, vectors, write_our_bundle

from paracap.registry import webhook
from paracap.registry.reference import Found
from paracap.serving import monitor
from paracap.serving.monitor import MAX_WAITING, WINDOW, DriftWindow


def look(window, given):
    window.waiting.extend(given)
    return window.look()


def test_a_drift_begins_once_and_again_only_after_it_has_ended():
    window = DriftWindow(our_reference())
    shops = [OURS, THEIRS, THEIRS, OURS, THEIRS]
    states = [(look(window, vectors(shop, WINDOW, seed)), window.drifted) for seed, shop in enumerate(shops)]
    assert states == [(False, False), (True, True), (False, True), (False, False), (True, True)]


def test_a_p_value_that_a_days_looks_would_find_by_chance_neither_begins_nor_ends_one(monkeypatch):
    window, values = DriftWindow(our_reference()), iter([1e-4, 1e-5, 0.04, 0.06])
    monkeypatch.setattr(monitor, "p_value", lambda *_: next(values))
    states = [(look(window, vectors(OURS, WINDOW)), window.drifted) for _ in range(4)]
    assert states == [(False, False), (True, True), (False, True), (False, False)]


def test_the_window_is_bounded_and_a_cameras_copies_count_once():
    window = DriftWindow(our_reference())
    window.waiting.extend(vectors(OURS, 2 * MAX_WAITING))
    assert len(window.waiting) == MAX_WAITING
    assert not window.look()
    for seed in range(3):
        assert not look(window, vectors(THEIRS, 1) + 0.02 * (vectors(OURS, 300, seed) - 0.5))
    assert (len(window.vectors), (window.reference.familiarity(window.vectors) < 0.005).sum()) == (WINDOW, 1)


@pytest.fixture
def heard(monkeypatch):
    heard = []
    monkeypatch.setattr(webhook, "notify", lambda *parts, **details: heard.append(webhook.payload(*parts, **details)))
    return heard


def test_the_service_exports_a_drift_tells_of_it_once_and_starts_afresh_with_a_new_version(
    start, tmp_path, heard, monkeypatch
):
    monkeypatch.setattr(monitor, "WINDOW", 40)
    monkeypatch.setattr(monitor, "LOOK_SECONDS", 0.01)
    names, bundle = ["shop/1"], write_our_bundle(tmp_path / "ours")
    client = start(lambda: Found(names[-1], "cup", lambda _: bundle))
    client.service.watcher.first_poll.result(120)

    client.caption(*photos(THEIRS, 39), b"no photo")
    until(lambda: client.metric("paracap_drift_photos") == 39)
    assert (client.metric("paracap_drift"), isnan(client.metric("paracap_drift_p_value"))) == (0, True)
    client.caption(*photos(THEIRS, 1, seed=1))
    until(lambda: heard)
    first = client.metric("paracap_drift_p_value")
    assert (client.metric("paracap_drift"), client.metric("paracap_mean_familiarity") < 0.01) == (1, True)
    client.caption(*photos(THEIRS, 40, seed=2))
    until(lambda: client.metric("paracap_drift_p_value") != first)
    assert [(it["event"], it["model"], it["version"], it["p_value"]) for it in heard] == [("drift", "shop", 1, first)]

    names.append("shop/2")
    until(lambda: client.readiness()["model"] == "shop/2")
    assert [client.metric(f"paracap_{name}") for name in ("drift", "drift_photos")] == [0, 0]
    assert isnan(client.metric("paracap_mean_words"))


def test_support_and_length_are_the_served_models_and_need_no_reference(start, checked_bundle):
    def version(number):
        return lambda: Found(f"shop/{number}", "cup", lambda _: checked_bundle)

    client = start(version(1), challenger=version(2))
    client.service.watcher.first_poll.result(120)
    client.caption("#cc0000", "#000066")
    client.caption("#00ff00", params={"model": "challenger"}).raise_for_status()
    client.service.monitor.look()
    assert client.metric("paracap_mean_support") == pytest.approx(0.6)
    assert (client.metric("paracap_mean_words"), isnan(client.metric("paracap_drift"))) == (3, True)
