"""Keep the embedded MLflow database true when its workspace is moved or copied.

MLflow stores each artifact's location as an absolute path and offers no way to change one. Left alone, versions would
not load, and new runs would write into the old folder. The database may also hold the user's own experiments, whose
files lie elsewhere and stay there.
"""

import sqlite3
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote, urlparse
from urllib.request import url2pathname

LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
ELSEWHERE = """
SELECT uri FROM (
    SELECT artifact_location AS uri FROM experiments
    UNION SELECT artifact_uri FROM runs
    UNION SELECT source FROM model_versions
) WHERE uri LIKE 'file:%' AND instr(uri || '/', :here) != 1
"""
# Each of paracap's runs names the workspace that it was started in.
HOMES = """
SELECT DISTINCT value FROM tags
WHERE key = 'mlflow.source.name' AND run_uuid IN (SELECT run_uuid FROM tags WHERE key = 'paracap.code')
"""


def follow_move(database: Path, artifacts: Path) -> None:
    """Point whatever lay in this workspace's `artifacts`, at a place where the workspace was before, at that folder."""
    inside: dict[str, list[str]] = defaultdict(list)  # Under each folder of that name, what the database has in it.
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        for (uri,) in connection.execute(ELSEWHERE, {"here": f"{artifacts.as_uri()}/"}).fetchall():
            parent, found, rest = f"{uri}/".rpartition(f"/{artifacts.name}/")
            if found:
                inside[f"{parent}/{artifacts.name}"] += [unquote(rest)] if rest else []
        homes = {Path(home) for (home,) in connection.execute(HOMES)} if inside else set()
    for old, paths in inside.items():
        home = Path(url2pathname(urlparse(old).path)).parent
        if any((artifacts / path).exists() for path in paths) or home in homes or _is_workspace(home):
            if paths:  # A run may have no files yet, and the next move would then leave no sign.
                (artifacts / min(paths, key=len)).mkdir(parents=True, exist_ok=True)
            repoint(database, old, artifacts.as_uri())


def repoint(database: Path, old: str, new: str) -> None:
    """Change every location that is `old`, or lies in it."""
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        for table, column in LOCATIONS:
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1)"
                f" WHERE instr({column} || '/', :old || '/') = 1",
                {"old": old, "new": new},
            )


def _is_workspace(folder: Path) -> bool:
    """As the original of a copy still is."""
    with suppress(OSError):
        return b"paracap_workspace" in (folder / "dvc.yaml").read_bytes()
    return False
