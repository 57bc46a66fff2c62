"""A copy of a file of texts brings no withdrawn text back, and a file that only looks like one is read."""

import pytest

from paracap.core.errors import ParacapError

CURRENT = "image,caption\na.jpg,A hat.\nb.jpg,A red bag.\n"
STALE = "image,caption\na.jpg,A hat.\nb.jpg,A blue bag.\nc.jpg,Withdrawn.\n"
RECORDS = [("a.jpg", "A hat."), ("b.jpg", "A red bag.")]


@pytest.fixture
def folder(folder):
    return folder.add(photos=["a.jpg", "b.jpg", "c.jpg"])


@pytest.mark.parametrize(
    "name",
    [
        *("t - Copy", "t - Copy (2)", "t - Copy - Copy", "t copy", "t copy 2", "Copy of t", "Copy (2) of t"),
        *("t (copy)", "t (another copy)", "t (3rd copy)", "t (Copy 2)", "t_copy", "t.bak", "t_old", "t-backup-2024-05"),
        *("t - Kopie", "t - Copie", "t — копия", "t - 副本", "tのコピー", "t - 복사본", "Kopie von t"),
        *("t (Ann's conflicted copy 2024-05-01)", "t.sync-conflict-20240501-101500-ABCDEF7", "t-DESKTOP-4K2J9QX"),
        *("backup/t", "old/t", "Backup 2024-05/t"),
    ],
)
def test_a_copy_is_skipped(folder, name):
    folder.add({"t.csv": CURRENT, f"{name}.csv": STALE + "a.jpg,Too,many,cells\n"})
    assert folder.records() == RECORDS
    assert [issue.origin for issue in folder.read().skipped] == [f"{name}.csv"]


@pytest.mark.parametrize(
    "files",
    [
        {"t.csv": CURRENT, "t (1).csv": STALE},
        {"t.csv": CURRENT, "t(1).csv": CURRENT + "c.jpg,Withdrawn.\n"},
        {"t (1).csv": CURRENT, "t (2).csv": STALE},
        {"t.csv": CURRENT, "t 2.csv": STALE},
        {"t_v1.csv": STALE, "t_v2.csv": CURRENT},
        {"t.csv": STALE, "t.json": dict(RECORDS)},
        {"t.csv": CURRENT, "archive/t.csv": STALE},
        {"june/t.csv": CURRENT, "may/t.csv": CURRENT + "c.jpg,Withdrawn.\n"},
        *({"t.csv": CURRENT, f"t{it}.csv": CURRENT + "c.jpg,Withdrawn.\n"} for it in (" 2", "_v1", "_2024-01-05")),
        {"t.csv": CURRENT + "c.jpg,Withdrawn.\n", "t_final.csv": CURRENT + "c.jpg,\n"},
        {"t_v1.csv": CURRENT + "c.jpg,Withdrawn.\n", "t_v2.csv": "image,caption\na.jpg,A hat.\n"},
        {"train.csv": CURRENT, "train_v1.csv": CURRENT + "a.jpg,Withdrawn.\n"},
    ],
    ids=str,
)
def test_of_two_versions_neither_is_guessed_to_be_the_current_one(folder, files):
    with pytest.raises(ParacapError, match="two versions") as error:
        folder.add(files).read()
    assert all(name in error.value.cause for name in files)


def test_a_second_download_of_the_same_table_counts_once(folder):
    assert folder.add({"t.csv": CURRENT, "t (1).csv": CURRENT}).records() == RECORDS


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("t - Copy.csv", ["c.jpg,From a template."]),
        ("t (1).csv", ["c.jpg,The next page."]),
        ("t 2.csv", ["a.jpg,By another writer.", "b.jpg,This too."]),
        ("ann/t.csv", ["a.jpg,By another writer.", "b.jpg,This too."]),
        ("old/t.csv", ["c.jpg,An earlier batch."]),
        ("t_2.csv", ["b.jpg,A red bag.", "c.jpg,A batch that overlaps."]),
        ("t_train.csv", ["a.jpg,A hat.", "b.jpg,A red bag.", "c.jpg,A split."]),
        ("t_sample.csv", ["a.jpg,A hat."]),
        ("product copy.csv", ["a.jpg,With no original."]),
    ],
)
def test_other_tables_are_read(folder, name, rows):
    folder.add({"t.csv": CURRENT, name: "\n".join(["image,caption", *rows])})
    assert sorted(folder.records()) == sorted([*RECORDS, *(tuple(row.split(",")) for row in rows)])


def test_a_text_that_was_copied_with_its_photo_or_its_folder(folder):
    texts = {"a.txt": "New.", "a copy.txt": "Stale.", "may/1.txt": "New.", "may - Copy/1.txt": "Stale."}
    twins = {"a copy.jpg": folder.photo("a.jpg"), "may - Copy/1.jpg": folder.photo("may/1.jpg")}
    other = {"a_old.txt": "An old one.", "a_old.jpg": folder.photo("a_old.jpg") + b"another"}
    folder.add(texts | twins | other, ["may/1.jpg"])
    assert sorted(folder.records()) == [("a.jpg", "New."), ("a_old.jpg", "An old one."), ("may/1.jpg", "New.")]


def test_a_folder_called_old_is_a_copy_only_if_its_photos_are(folder):
    table = "image,caption\na.jpg,An old hat.\n"
    folder.add({"t.csv": CURRENT, "old/t.csv": table, "old/a.jpg": folder.photo("a.jpg")})
    assert folder.records() == RECORDS
    folder.add({"old/a.jpg": folder.photo("a.jpg") + b"another"})
    assert sorted(folder.records()) == [*RECORDS, ("old/a.jpg", "An old hat.")]


def test_a_copy_of_a_split_list(folder):
    folder.add({"t.csv": CURRENT, "train.txt": "a.jpg", "test.txt": "b.jpg", "train - Copy.txt": "a.jpg\nb.jpg"})
    assert folder.records("split") == [("train",), ("test",)]
