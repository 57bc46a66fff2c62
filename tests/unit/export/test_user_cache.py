import os

from filelock import FileLock

from paracap.export.user_cache import cached_export


def test_an_export_goes_once_it_is_long_unused_unless_it_is_wanted_or_locked(tmp_path, monkeypatch):
    monkeypatch.setattr("paracap.export.user_cache.user_cache_path", lambda _: tmp_path)
    made = []

    def export(name):
        return cached_export("kind", [name], [], lambda folder: folder.exists(), made.append)

    stale, locked, wanted, recent = map(export, ["stale", "locked", "wanted", "recent"])
    (killed := stale.with_name(f".{stale.name}.1-00000000.draft")).mkdir()
    for folder in (stale, locked, wanted, killed):
        os.utime(folder, (0, 0))
    with FileLock(locked.with_suffix(".lock")):
        export("wanted")
    assert (set(tmp_path.glob("kind/*/")), len(made)) == ({locked, wanted, recent}, 4)
