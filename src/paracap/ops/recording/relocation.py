"""Keep the embedded MLflow database true when its workspace is moved or copied.

MLflow stores each artifact's location as an absolute path and offers no way to change one. Left alone, versions would
not load, and new runs would write into the old folder.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def follow_move(database: Path, artifacts: Path) -> None:
    """Point whatever lay in a folder of the same name as `artifacts` at that folder."""
    new = artifacts.as_uri()
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        stored = {row[0] for row in connection.execute("SELECT artifact_location FROM experiments")}
        for old in stored - {new}:
            if old and old.startswith("file:") and old.endswith(f"/{artifacts.name}"):
                for table, column in LOCATIONS:
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1)"
                        f" WHERE substr({column}, 1, length(:old)) = :old",
                        {"old": old, "new": new},
                    )
