"""The embedded SQLite databases of MLflow and Prefect: whether one can be used, and `paracap upgrade`.

Left alone, both libraries migrate a database in place as they open it, with no backup, and MLflow cannot finish a
migration that was cut off. So paracap looks first, without importing either.
"""

import os
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Literal

import regex
from filelock import FileLock

from paracap.core.errors import ParacapError, full_disk
from paracap.core.files import replacing, scratch_folder
from paracap.core.processes import last_error
from paracap.core.workspace import Workspace

State = Literal["unmade", "older", "current"]


@dataclass(frozen=True)
class Library:
    name: str
    migrations: str  # The folder of its Alembic scripts, as it is installed.
    tables: tuple[str, ...]  # With no row in any of these, a database holds nothing worth keeping.
    upgrade: tuple[str, ...]  # Its own command that migrates the file DRAFT.
    if_damaged: str


DRAFT = "draft.db"
MLFLOW = Library(
    "MLflow",
    "mlflow/store/db_migrations/versions",
    ("experiments", "runs", "registered_models"),
    ("db", "upgrade", f"sqlite:///{DRAFT}"),
    "Restore it from a backup. Or move it away: `paracap run` then registers the present model in a new one.",
)
PREFECT = Library(
    "Prefect",
    "prefect/server/database/_migrations/versions/sqlite",
    ("flow", "flow_run"),
    ("server", "database", "upgrade", "--yes"),
    "Delete its folder, which holds only the history of flow runs.",
)


@dataclass(frozen=True)
class Database:
    library: Library
    file: Path

    def require_usable(self) -> State:
        state = self._state()
        if state == "older":
            raise ParacapError(
                f"{self.file} was made by an older {self.library.name} than the one installed.",
                "Run `paracap upgrade`, which backs it up and migrates it.",
            )
        return state

    def require_sound(self) -> State:
        """Also reads every page, which takes too long for each command to do."""
        state = self.require_usable()
        with self._explaining():
            if state == "current" and (found := self._first("PRAGMA quick_check(1)")) != "ok":
                raise sqlite3.DatabaseError(str(found).splitlines()[-1])
        return state

    @contextmanager
    def opening(self, locks: Path, blank: Path | None = None) -> Iterator[None]:
        """The library opens the database in this block, and makes it if need be, while other processes wait.

        `blank` is where to keep a new one for the next workspace, which is then spared every migration.
        """
        if self.require_usable() == "current":
            yield
            return
        locks.mkdir(parents=True, exist_ok=True)
        with FileLock(locks / f"{self.file.name}.lock"):
            if self.require_usable() == "unmade":
                for ending in ("-journal", "-wal", "-shm", ""):
                    self.file.with_name(self.file.name + ending).unlink(missing_ok=True)
                if blank and blank.is_file():
                    try:
                        _copy(blank, self.file)
                    except sqlite3.Error:  # The library then makes its own.
                        with suppress(OSError):
                            blank.unlink()
            yield
            if blank and not blank.is_file():
                with suppress(OSError, sqlite3.Error), scratch_folder(blank.parent) as scratch:
                    _copy(self.file, scratch / DRAFT)
                    if Database(self.library, scratch / DRAFT)._is_empty():
                        (scratch / DRAFT).replace(blank)

    def upgrade(self) -> Path | None:
        """Returns the backup, or None if there was nothing to do. A copy is migrated, so a failure changes nothing."""
        if self._state() != "older":
            return None
        with self._explaining(), scratch_folder(self.file.parent) as scratch:
            backup = self.file.with_name(f"{self.file.name}.{self._revision()}.backup")
            with replacing(backup) as draft:
                _copy(self.file, draft)
            _copy(self.file, scratch / DRAFT)
            self._migrate(scratch)
            _copy(scratch / DRAFT, self.file)
        return backup

    def _migrate(self, folder: Path) -> None:
        command = [sys.executable, "-m", self.library.name.lower(), *self.library.upgrade]
        # Prefect's command takes its database from the environment, which may name a team's.
        own = {name: value for name, value in os.environ.items() if not regex.match(r"PREFECT_.*DATABASE", name)}
        own |= {"PREFECT_HOME": str(folder), "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{DRAFT}"}
        done = subprocess.run(command, cwd=folder, env=own, capture_output=True, text=True, check=False)
        if done.returncode or Database(self.library, folder / DRAFT)._state() != "current":
            raise ParacapError(
                f"{self.library.name} could not migrate {self.file}: {last_error(done.stdout + done.stderr)}",
                f"The file is unchanged. Check the free space, or go back to the {self.library.name} that made it.",
            )

    def _state(self) -> State:
        if not self.file.exists():
            return "unmade"
        known, parents = _revisions(self.library)
        with self._explaining():
            revision = self._revision()
            # If a release keeps its scripts elsewhere, the library itself is left to judge.
            if not known or revision in known - parents:
                return "current"
            if self._is_empty():
                return "unmade"
        if revision not in known:
            raise ParacapError(
                f"{self.file} was made by a newer {self.library.name} than the one installed.",
                f"Upgrade {self.library.name}, or put back the backup that `paracap upgrade` left beside it.",
            )
        return "older"

    def _is_empty(self) -> bool:
        return not any(self._first(f"SELECT 1 FROM {table}") for table in self.library.tables)

    def _revision(self) -> object:
        return self._first("SELECT version_num FROM alembic_version")

    def _first(self, query: str) -> object:
        # Not read-only: SQLite may first have to undo a write that was cut off.
        with closing(sqlite3.connect(self.file, timeout=30)) as connection:
            try:
                return next(connection.execute(query), [None])[0]
            except sqlite3.OperationalError as error:
                if "no such table" in str(error):
                    return None
                raise

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise full_disk(error) or ParacapError(
                f"{self.file} cannot be used: {error}.", "Check its permissions and the free space."
            ) from None
        except sqlite3.DatabaseError as error:
            raise ParacapError(f"{self.file} is damaged: {error}.", self.library.if_damaged) from None


def embedded_databases(workspace: Workspace) -> list[Database]:
    return [Database(MLFLOW, workspace.mlflow_database), Database(PREFECT, workspace.prefect_database)]


def sqlite_url(file: Path, driver: str = "sqlite") -> str:
    """SQLAlchemy would misread a % or a ? in a path that was simply pasted in."""
    from sqlalchemy import URL

    return URL.create(driver, database=file.as_posix()).render_as_string()


@cache
def _revisions(library: Library) -> tuple[set[str], set[str]]:
    """Every revision, and those that another follows. Alembic would import each script, and the library with them."""
    scripts = Path(str(distribution(library.name).locate_file(library.migrations))).glob("*.py")
    text = "\n".join(script.read_text(encoding="utf-8") for script in scripts)

    def named(variable: str) -> set[str]:
        values = regex.findall(rf"(?m)^{variable}\b[^=\n]*= *(\([^)]*\)|.*)", text)
        return set(regex.findall(r"""["'](\w+)["']""", " ".join(values)))

    return named("revision"), named("down_revision")


def _copy(source: Path, target: Path) -> None:
    """In one transaction, and with whatever still lies in the source's write-ahead log."""
    with closing(sqlite3.connect(source, timeout=30)) as old, closing(sqlite3.connect(target, timeout=30)) as new:
        old.backup(new)
