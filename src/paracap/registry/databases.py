"""A workspace's SQLite databases, MLflow's and Prefect's: making one, checking it, and `paracap upgrade`.

Left alone, both libraries migrate a database in place as they open it, with no backup, and MLflow cannot finish a
migration that was interrupted. So they are only ever given a copy. An empty database, migrated once for each release
of the library, is kept as a template: a new database is a copy of it, and one with its schema revision is up to date.
"""

import logging
import os
import sqlite3
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from paracap.core.errors import ParacapError, full_disk
from paracap.core.files import replacing, scratch_folder
from paracap.core.processes import last_error
from paracap.core.workspace import STATE, Workspace


@dataclass(frozen=True)
class Library:
    name: str
    migrate: Callable[[Path], None]  # Runs the library's own command on a file, which need not exist.
    tables: tuple[str, ...]  # With no row in any of these, a database holds nothing worth keeping.
    state: str  # Where paracap may keep files of its own, relative to the database's folder.
    if_damaged: str


def _migrate_mlflow(file: Path) -> None:
    import mlflow.db

    silence_mlflow()
    mlflow.db.upgrade([sqlite_url(file)], standalone_mode=False)


def _migrate_prefect(file: Path) -> None:
    """In another process, since Prefect reads its database from the environment, once. That may name a shared one."""
    env = {name: value for name, value in os.environ.items() if not (name.startswith("PREFECT") and "DATABASE" in name)}
    env["PREFECT_HOME"] = str(file.parent)
    env["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = sqlite_url(file, "sqlite+aiosqlite")
    command = [sys.executable, "-P", "-m", "prefect", "server", "database", "upgrade", "--yes"]
    done = subprocess.run(command, cwd=file.parent, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(last_error(done.stdout + done.stderr))


MLFLOW = Library(
    "MLflow",
    _migrate_mlflow,
    ("experiments", "runs", "registered_models"),
    STATE,
    "Restore it from a backup. Or move it away: `paracap run` then registers the present model in a new one.",
)
PREFECT = Library(
    "Prefect",
    _migrate_prefect,
    ("flow", "flow_run"),
    ".",
    "Delete its folder, which holds only the history of flow runs.",
)


@dataclass(frozen=True)
class Database:
    library: Library
    file: Path

    def require_usable(self) -> bool:
        """Returns False if it has yet to be made."""
        if self._is_current():
            return True
        if self._is_empty():
            return False
        raise ParacapError(
            f"{self.file} was made by an older or a newer {self.library.name} than the one installed.",
            "Run `paracap upgrade`, which backs up an older one and migrates it.",
        )

    def require_intact(self) -> bool:
        """As `require_usable`, and also reads every page, which takes too long for each command to do."""
        exists = self.require_usable()
        if exists and (found := self._query("PRAGMA quick_check(1)")) != "ok":
            raise ParacapError(f"{self.file} is damaged: {str(found).splitlines()[-1]}.", self.library.if_damaged)
        return exists

    def ensure(self) -> None:
        """Call it before the library opens the file."""
        if self.require_usable():
            return
        self._state.mkdir(parents=True, exist_ok=True)
        with FileLock(self._state / f"{self.file.name}.lock"), self._explaining():
            if not self.require_usable():  # Unless another process has just made it.
                for ending in ("-journal", "-wal", "-shm"):
                    self.file.with_name(self.file.name + ending).unlink(missing_ok=True)
                with replacing(self.file) as temp:
                    _copy(self._template().file, temp)

    def upgrade(self) -> Path | None:
        """Returns the backup, or None if there was nothing to do. A copy is migrated, so a failure changes nothing."""
        if self._is_current() or self._is_empty():
            return None
        backup = self.file.with_name(f"{self.file.name}.{self._revision()}.backup")
        with self._explaining(), scratch_folder(self.file.parent) as scratch:
            _copy(self.file, scratch / "temp.db")
            self._migrate(scratch / "temp.db")
            with replacing(backup) as temp:
                _copy(self.file, temp)
            _copy(scratch / "temp.db", self.file)
        return backup

    @property
    def _state(self) -> Path:
        return self.file.parent / self.library.state

    def _template(self) -> "Database":
        folder, name = user_cache_path("paracap"), self.library.name.lower()
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):  # A container's user may have no home.
            folder = self._state
        template = Database(self.library, folder / f"{name}-{version(name)}.db")
        with suppress(ParacapError):  # A damaged one is made again.
            if template._revision():
                return template
        with scratch_folder(folder) as scratch, replacing(template.file) as temp:
            self._migrate(scratch / "temp.db")
            _copy(scratch / "temp.db", temp)
        return template

    def _migrate(self, temp: Path) -> None:
        name = self.library.name
        try:
            self.library.migrate(temp)
        except Exception as error:  # A migration script may raise anything.
            if "Can't locate revision" in str(error):
                raise ParacapError(
                    f"{self.file} was made by a newer {name} than the one installed.",
                    f"Upgrade {name}, or put back the backup that `paracap upgrade` left beside it.",
                ) from None
            raise full_disk(error) or ParacapError(
                f"{name} could not migrate {self.file}: {str(error).partition(chr(10))[0]}",
                f"The file is unchanged. Check the free space, or go back to the {name} that made it.",
            ) from None

    def _is_current(self) -> bool:
        revision = self._revision()
        return revision is not None and revision == self._template()._revision()

    def _is_empty(self) -> bool:
        return not any(self._query(f"SELECT 1 FROM {table}") for table in self.library.tables)

    def _revision(self) -> object:
        return self._query("SELECT version_num FROM alembic_version")

    def _query(self, query: str) -> object:
        """The first value. None if there is no such row, table or file."""
        if not self.file.exists():
            return None
        # Not read-only: SQLite may first have to undo a write that was interrupted.
        with self._explaining(), closing(sqlite3.connect(self.file, timeout=30)) as connection:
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


def silence_mlflow() -> None:
    """Call it after importing MLflow, which sets these levels."""
    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def sqlite_url(file: Path, driver: str = "sqlite") -> str:
    """SQLAlchemy would misread a % or a ? in a path that was simply pasted in."""
    from sqlalchemy import URL

    return URL.create(driver, database=file.as_posix()).render_as_string()


def _copy(source: Path, target: Path) -> None:
    """In one transaction, and with whatever still lies in the source's write-ahead log."""
    with closing(sqlite3.connect(source, timeout=30)) as old, closing(sqlite3.connect(target, timeout=30)) as new:
        old.backup(new)
