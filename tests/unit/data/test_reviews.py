import errno
import json
import os
import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from paracap.core.errors import ParacapError
from paracap.core.workspace import Workspace
from paracap.data.reviews import ConflictError, Decision, ReviewLog


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path, tmp_path)


@pytest.fixture
def log(workspace):
    return ReviewLog(workspace)


def edit(item, text="A café's mug.", **others):
    given = {"reviewer": "first reviewer", "action": "edit", "photos": ("0" * 64 + ".jpg",)} | others
    return Decision(item=item, text=text, **given)


def line(entry):
    return entry.model_dump_json().encode() + b"\n"


def items(workspace):
    return [decision.item for decision in ReviewLog(workspace).decisions()]


def files_with(folder, content):
    return [file for file in folder.rglob("*") if file.is_file() and content in file.read_bytes()]


def test_an_undo_goes_back_one_decision_and_a_batch_may_hold_a_chain(log):
    first = edit("mug")
    second = edit("mug", "A cup.", follows=first.id)
    undo = edit("mug", action="undo", follows=second.id)
    log.append(first, second, undo)
    assert log.decisions() == [first]
    log.append(edit("mug", action="undo", follows=undo.id))
    assert log.decisions() == []


def test_a_retry_counts_once_and_cannot_carry_another_text(log):
    log.append(first := edit("mug"), first)
    log.append(edit("mug", id=first.id))
    assert log.file.read_bytes() == line(first)
    with pytest.raises(ConflictError):
        log.append(edit("mug", "A cup.", id=first.id))


def test_a_conflict_saves_nothing_of_its_batch(log, workspace):
    ReviewLog(workspace).append(edit("mug"))
    for batch in ([edit("hat"), edit("mug")], [edit("hat"), edit("hat")], [edit("hat", follows="gone")]):
        with pytest.raises(ConflictError):
            log.append(*batch)
    assert items(workspace) == ["mug"]


def test_of_writers_who_race_for_an_item_one_wins(log, workspace):
    def save(number):
        try:
            (log if number % 2 else ReviewLog(workspace)).append(entry := edit(f"item {number // 4}"))
        except ConflictError:
            return None
        return entry.id

    with ThreadPoolExecutor(4) as pool:
        saved = set(pool.map(save, range(16))) - {None}
    assert len(saved) == 4
    assert {it.id for it in log.decisions()} == saved


def test_a_line_that_is_cut_anywhere_is_dropped(log, workspace):
    whole, torn = line(edit("mug")), line(edit("hat", 'A "café"\n\x01 hat.', fields={"a": "b"}))
    for cut in range(len(torn) - 1):
        log.file.write_bytes(whole + torn[:cut] + b"\0" * (cut % 3))
        assert items(workspace) == ["mug"]
    log.append(last := edit("bag"))
    assert log.file.read_bytes() == whole + line(last)


@pytest.mark.parametrize("is_backed_up", [True, False])
def test_a_full_disk_leaves_the_log_as_it_was(log, workspace, is_backed_up):
    log.append(edit("mug", "A mug. " * 500))
    if not is_backed_up:  # Then the backup has room, and only the log fails.
        shutil.rmtree(workspace.reviews_backup)
    before, limits = log.file.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 50, limits[1]))
    try:
        with pytest.raises(ParacapError, match="no room"):
            log.append(edit("hat"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (log.file.read_bytes(), items(workspace)) == (before, ["mug"])
    log.append(edit("hat"))
    assert items(workspace) == ["mug", "hat"]


def test_the_photo_the_log_and_their_folders_are_flushed(log, tiny_photos, monkeypatch):
    flushed = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino))
    log.append(edit("mug", photos=(name := log.keep_photo(tiny_photos[0]),)))
    paths = (log.file, log.file.parent, log.photo_folder, log.photo_folder / name)
    assert {path.stat().st_ino for path in paths} <= flushed


def test_a_failed_flush_is_not_acknowledged(log, workspace, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(ParacapError, match="Input/output"):
        log.append(edit("mug"))
    assert items(workspace) == []


@pytest.mark.parametrize(
    "saved",
    [
        lambda it: b"\xef\xbb\xbf" + it,
        lambda it: it.replace(b"\n", b"\r\n"),
        lambda it: it.replace(b"\n", b"\r"),
        lambda it: it.rstrip(),
        lambda it: it.replace(b"\n", b"\n \n") + b" ",
        lambda it: it + it,
    ],
)
def test_a_log_that_an_editor_saved_reads_the_same_and_grows(log, workspace, saved):
    log.file.write_bytes(saved(line(edit("mug")) + line(edit("hat"))))
    log.append(edit("bag"))
    shutil.rmtree(workspace.state)
    assert items(workspace) == ["mug", "hat", "bag"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (b"<<<<<<< HEAD\n", "line 2"),
        (line(edit("hat"))[:60] + b"\n", "line 2"),
        (line(edit("hat")).replace(b'"item":', b'"item"').rstrip(), "line 2"),
        (line(edit("hat")).decode().encode("cp1252"), "UTF-8"),
        (line(edit("hat", photos=("../../secret.jpg",))), "line 2.*photo"),
        (line(edit("hat", format=2)), "Upgrade"),
        (b'{"format": 2, "what": "else"}\n', "Upgrade"),
    ],
    ids=["conflict", "cut short", "not JSON", "not UTF-8", "outside photo", "newer", "newer and unknown"],
)
def test_a_line_that_cannot_be_read_is_named_and_kept(log, damage, message):
    log.append(edit("mug"))
    log.file.write_bytes(content := log.file.read_bytes() + damage)
    for use in (log.decisions, lambda: log.append(edit("bag"))):
        with pytest.raises(ParacapError, match=message):
            use()
    assert log.file.read_bytes() == content


@pytest.mark.parametrize(
    "bad",
    [
        {"text": "a" * 20_001},
        {"text": " "},
        {"text": "\ud800"},
        {"reviewer": "a" * 20_001},
        {"fields": {"title": "a" * 20_001}},
        *({"photos": (name,)} for name in ("/etc/a.jpg", "..", "a/b.jpg", "a\\b.jpg", "")),
    ],
)
def test_a_bad_entry_is_refused(log, bad):
    with pytest.raises(ParacapError, match="not saved"):
        log.append(edit("mug", **bad))
    assert not log.file.exists()


def test_a_reader_sees_that_the_log_was_replaced(log):
    log.file.write_bytes(line(edit("mug")))
    assert len(log.decisions()) == 1
    log.file.write_bytes(line(edit("hat")) + line(edit("bag")))
    assert [it.item for it in log.decisions()] == ["hat", "bag"]
    log.file.unlink()
    assert log.decisions() == []


def test_what_a_forced_checkout_removes_comes_back(log, workspace, tiny_photos):
    log.append(own := edit("mug", photos=(log.keep_photo(tiny_photos[0]),)))
    log.file.write_bytes(line(pulled := edit("hat")))
    shutil.rmtree(log.photo_folder)
    assert items(workspace) == ["mug", "hat"]
    log.append(last := edit("bag"))
    assert log.file.read_bytes() == line(pulled) + line(own) + line(last)
    assert (log.photo_folder / own.photos[0]).read_bytes() == tiny_photos[0].read_bytes()


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_into_a_cache_is_not_written_through(log, workspace, tmp_path, link):
    (cached := tmp_path / "cached").write_bytes(content := line(edit("mug")))
    cached.chmod(0o444)
    link(cached, log.file)
    log.append(edit("hat"))
    assert (cached.read_bytes(), cached.stat().st_mode & 0o777) == (content, 0o444)
    assert items(workspace) == ["mug", "hat"]


def test_an_erased_item_stays_erased(log, workspace, tiny_photos):
    own, shared = map(log.keep_photo, tiny_photos[:2])
    log.append(secret := edit("mug", "A secret.", photos=(own, shared)), edit("hat", photos=(shared,)))
    older = log.file.read_bytes()
    assert ReviewLog(workspace).erase(secret.key) == [secret]
    assert [it.item for it in log.decisions()] == ["hat"]
    assert [file.name for file in log.photo_folder.iterdir()] == [shared]
    assert not files_with(workspace.root, b"secret") + files_with(workspace.root, tiny_photos[0].read_bytes())

    log.file.write_bytes(older)
    log.append(secret)  # A late retry.
    assert items(workspace) == ["hat"]
    assert not files_with(workspace.root, b"secret")
    assert all(map(json.loads, log.file.read_bytes().splitlines()))


def test_an_erasure_reaches_the_clone_that_made_the_decision(log, workspace, tmp_path):
    log.append(secret := edit("mug", "A secret."))
    (folder := tmp_path / "clone").mkdir()
    clone = ReviewLog(Workspace(folder, folder))
    shutil.copyfile(log.file, clone.file)
    clone.erase(secret.key)
    shutil.copyfile(clone.file, log.file)
    log.append(edit("hat"))
    assert items(workspace) == ["hat"]
    assert not files_with(tmp_path, b"secret")


def test_of_two_clones_decisions_the_later_stands_and_an_undo_takes_back_its_own(log):
    earlier, later = (edit("mug", time=f"2030-01-0{day}T00:00:00Z") for day in (1, 2))
    log.append(later)
    log.merge(line(earlier))
    assert log.decisions() == [later]
    log.merge(line(edit("mug", action="undo", follows=earlier.id, time="2030-01-03T00:00:00Z")))
    assert log.histories() == [[later]]
