from paracap.registry.reference import Found


def test_each_photo_of_a_request_is_checked_against_itself(start, checked_bundle):
    client = start(lambda: Found("shop/1", "cup", lambda _: checked_bundle))
    client.service.watcher.first_poll.result(120)
    first, unreadable, last = client.caption("#cc0000", b"no photo", "#000033", params={"attention": True}).json()
    assert first["sentences"] == [{"text": "A red cup.", "support": 0.8}]
    assert list(unreadable) == ["image", "error"]
    assert (last["paragraph"], last["sentences"]) == ("A blue cup.", [{"text": "A blue cup.", "support": 0.2}])
    assert "".join(last["attention"]["words"]) == last["paragraph"]


def test_a_model_with_no_checker_gives_no_sentences(start):
    assert start().caption("red").json() == [{"image": "0.png", "paragraph": "A red cup.", "model": "shop/1"}]
