from collections import Counter

import pytest
from PIL import Image

from paracap.data.checks import check
from paracap.data.records import Record, Source
from paracap.data.split import split_photos
from paracap.errors import ParacapError
from paracap.settings.schema import DataSettings

SETTINGS = DataSettings(path="unused", val_share=0.2, test_share=0.1)


def record(image, split=None, group=None, text="A photo."):
    return Record(str(image), text, split, group, f"row of {image}")


def splits(by_content):
    return {photo.image: photo.split for photo in split_photos(by_content, SETTINGS)[0]}


def photos(count, split=lambda n: None, group=lambda n: None):
    return {f"digest {n}": [record(n, split(n), group(n))] for n in range(count)}


def test_shares_follow_the_settings():
    counts = Counter(splits(photos(10_000)).values())
    assert counts == pytest.approx({"train": 7000, "val": 2000, "test": 1000}, abs=150)


@pytest.mark.parametrize("group", [lambda n: None, lambda n: f"product {n % 70}"])
def test_adding_photos_moves_none(group):
    more = dict(reversed(photos(500, group=group).items()))
    assert splits(photos(100, group=group)).items() <= splits(more).items()


def test_a_renamed_photo_stays_where_it_was():
    renamed = {digest: [record(f"new {copies[0].image}")] for digest, copies in photos(100).items()}
    assert list(splits(renamed).values()) == list(splits(photos(100)).values())


def test_a_group_stays_together():
    placed = splits(photos(300, group=lambda n: f"patient {n % 30}"))
    assert len({(int(image) % 30, split) for image, split in placed.items()}) == 30


def test_given_splits_win_and_carry_their_group():
    given = ["val", "train", "test"]
    placed = splits(photos(60, split=lambda n: given[n % 3] if n < 30 else None, group=lambda n: f"g{n % 30}"))
    assert placed == {str(n): given[n % 3] for n in range(60)}


def test_data_with_only_train_and_test_takes_val_from_train():
    placed = splits(photos(200, split=lambda n: "test" if n < 50 else "train"))
    assert {placed[str(n)] for n in range(50)} == {"test"}
    assert {placed[str(n)] for n in range(50, 200)} == {"train", "val"}


def test_adding_rows_with_no_split_moves_none_of_those_given_one():
    def given(n):
        return None if n >= 200 else "test" if n < 50 else "train"

    assert splits(photos(200, split=given)).items() <= splits(photos(240, split=given)).items()


def test_one_photo_never_lands_in_two_splits():
    copies = [record("a", "train", text="One."), record("copy", "test", text="Two."), record("a", text="Three.")]
    found, faults = split_photos(photos(50, split=lambda n: ["train", "val"][n % 2]) | {"same": copies}, SETTINGS)
    assert (found[-1].split, found[-1].texts) == ("train", ("One.", "Three."))
    assert [fault.problem for fault in faults] == ["copy would be in test, but row of a has that photo in train"]


def test_too_few_photos_say_so():
    with pytest.raises(ParacapError, match="needs at least 2"):
        splits(photos(3))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photos").mkdir()
    for n in range(100):
        Image.new("L", (4, 4), n).save(tmp_path / "photos" / f"{n}.png")
    return tmp_path / "photos"


def test_a_few_bad_rows_are_set_aside_and_copies_merge(folder):
    (folder / "broken.png").write_text("no photo")
    (folder / "copy.png").write_bytes((folder / "0.png").read_bytes())
    (folder.parent / "outside.png").write_bytes((folder / "0.png").read_bytes())
    extra = [record("copy.png"), record("broken.png"), record("gone.png"), record("../outside.png")]
    checked = check(Source([record(f"{n}.png") for n in range(100)] + [*extra, record("1.png", text=" ")], folder))
    assert len(checked.by_content) == 100
    assert [copy.image for copy in next(iter(checked.by_content.values()))] == ["0.png", "copy.png"]
    for fault, reason in zip(checked.faults, ["none of JPEG", "no such file", "outside", "is empty"], strict=True):
        assert reason in fault.problem


def test_many_bad_rows_stop_the_run_unless_the_set_is_known_to_be_partial(folder):
    records = [record(f"{n}.png") for n in range(110)]
    with pytest.raises(ParacapError, match="10 of 110 rows cannot be used"):
        check(Source(records, folder))
    checked = check(Source(records, folder, may_be_partial=True))
    assert (len(checked.by_content), checked.absent, checked.faults) == (100, 10, [])
