import hashlib
from collections import Counter

import pytest

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import DataSettings
from paracap.data.checks import Checked
from paracap.data.duplicates import PhotoHashes
from paracap.data.records import Record
from paracap.data.split import require_trainable, split_items
from paracap.text.vocabulary import Vocabulary

SETTINGS = DataSettings(path="unused", val_share=0.2, test_share=0.1)


def row(image, split=None, group=None, text="A photo.", file=None, shows=None, pixels=100, coarse=None):
    """By default each image is a file of its own, which shows something of its own."""
    file = str(image if file is None else file)
    fingerprint = hashlib.shake_128(str(file if shows is None else shows).encode()).hexdigest(80)
    hashes = PhotoHashes(fingerprint, coarse or fingerprint[:16], pixels)
    return Record(str(image), text, f"row of {image}", split, group, digest=file), file, hashes


def rows(count, **cells):
    return [row(n, **{name: cell(n) for name, cell in cells.items()}) for n in range(count)]


def split_of(data):
    checked = Checked()
    for record, file, hashes in data:
        checked.usable.append(record)
        checked.by_digest.setdefault(file, []).append(record)
        checked.hashes[file] = hashes
    return split_items(checked, SETTINGS)


def splits(data):
    return {item.photo.image: item.split for item in split_of(data).items}


def long_text(product):
    return " ".join(f"w{product}x{place}" for place in range(20))


@pytest.mark.parametrize("coarse", [None, "one mug"])
def test_shares_follow_the_settings(coarse):
    counts = Counter(splits(rows(3000, coarse=lambda n: coarse)).values())
    assert counts == pytest.approx({"train": 2100, "val": 600, "test": 300}, abs=75)


@pytest.mark.parametrize("group", [lambda n: None, lambda n: f"product {n % 70}"])
def test_adding_photos_moves_none(group):
    assert splits(rows(100, group=group)).items() <= splits(rows(500, group=group)[::-1]).items()


def test_a_renamed_and_retagged_photo_stays_where_it_was():
    changed = [row(f"new {n}", shows=n) for n in range(100)]
    assert list(splits(changed).values()) == list(splits(rows(100)).values())


def test_smaller_copies_follow_their_photo_and_do_not_move_it():
    placed = splits([row(f"small {n}", shows=n, pixels=25, coarse=f"other {n}") for n in range(100)] + rows(100))
    assert [placed[f"small {n}"] for n in range(100)] == list(splits(rows(100)).values())
    assert splits(rows(100)).items() <= placed.items()


@pytest.mark.parametrize("cell", ["group", "text", "shows"])
def test_what_is_alike_stays_together_whatever_the_order_of_the_rows(cell):
    data = rows(300, **{cell: lambda n: long_text(n % 30)})
    placed = splits(data)
    assert len({(int(image) % 30, split) for image, split in placed.items()}) == 30
    assert len(set(placed.values())) == 3
    assert splits(data[::-1]) == placed


def test_links_of_different_kinds_chain():
    data = [
        row("a", group="g"),
        row("b", group="g", text=long_text(1)),
        row("c", text=long_text(1)),
        row("d", shows="c"),
    ]
    assert [len({item.group for item in split_of(it).items}) for it in (data, [*data, row("e")])] == [1, 2]


def test_a_placeholder_text_that_many_photos_share_is_never_held_out():
    for seed in range(12):
        placed = splits(rows(200, shows=lambda n, seed=seed: (seed, n), text=lambda n: long_text(max(n, 99))))
        assert {placed[str(n)] for n in range(100)} == {"train"}


def test_given_splits_win_and_carry_their_group():
    given = ["val", "train", "test"]
    placed = splits(rows(60, split=lambda n: given[n % 3] if n < 30 else None, group=lambda n: f"g{n % 30}"))
    assert placed == {str(n): given[n % 3] for n in range(60)}


def test_near_duplicates_that_are_given_two_splits_keep_them_and_are_named():
    data = [row("a", "test"), row("b", "train", shows="a"), row("c", shows="a"), row("d", "val"), row("e", shows="d")]
    items, rejected, leaks = split_of(data)
    assert [item.split for item in items] == ["test", "train", "train", "val", "val"]
    assert (items[0].group, rejected, [leak.origin for leak in leaks]) == (items[1].group, {}, ["row of a"])


def test_one_group_given_to_two_splits_is_an_error():
    with pytest.raises(ParacapError, match=r"'patient 7'.*train \(row of a\) and test \(row of c\)"):
        split_of([row("a", "train", "patient 7"), row("b", None, "patient 7"), row("c", "test", "patient 7")])


def test_data_with_only_train_and_test_takes_val_from_train():
    placed = splits(rows(200, split=lambda n: "test" if n < 50 else "train"))
    assert {placed[str(n)] for n in range(50)} == {"test"}
    assert {placed[str(n)] for n in range(50, 200)} == {"train", "val"}


@pytest.mark.parametrize(("val", "test", "reserved"), [(200, 0, 100), (200, 29, 100), (200, 30, 0), (59, 0, 0)])
def test_half_of_a_large_val_is_kept_for_the_gate_if_test_is_too_small(val, test, reserved):
    given = ["val"] * val + ["test"] * test + ["train"] * 10
    items = split_of(rows(len(given), split=given.__getitem__)).items
    assert [item.split for item in items] == given
    assert sum(item.is_for_tuning for item in items) == pytest.approx(val - reserved, abs=reserved / 5)


def test_adding_rows_with_no_split_moves_none_of_those_given_one():
    def given(n):
        return None if n >= 200 else "test" if n < 50 else "train"

    assert splits(rows(200, split=given)).items() <= splits(rows(240, split=given)).items()


def test_one_photo_never_lands_in_two_splits():
    copies = [row("a", "train", text="One."), row("copy", "test", text="Two.", file="a"), row("a", text="Three.")]
    found, issues, _ = split_of(rows(50, split=lambda n: ["train", "val"][n % 2]) + copies)
    assert (found[-1].split, found[-1].references) == ("train", ("One.", "Three."))
    assert [record.image for record in issues] == ["copy"]


def test_too_few_photos_or_groups_say_so():
    with pytest.raises(ParacapError, match="needs at least 2"):
        require_trainable(split_of(rows(3)).items, Vocabulary(["a"]), SETTINGS)
    with pytest.raises(ParacapError, match="near-duplicates"):
        require_trainable(split_of(rows(99, text=lambda n: long_text(0))).items, Vocabulary(["a"]), SETTINGS)
