"""The embedded store: one file in WAL mode, which several processes may share."""

import fcntl
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlite_utils

from authz.errors import Unavailable
from authz.store.engine import Row
from authz.store.schema import MIGRATIONS, refuse_newer

TEMPORARY = ":memory:"
_BUSY_SECONDS = 1
_IDLE_READERS = 8


class _Session:
    def __init__(self, path: Path, *pragmas: str) -> None:
        self.connection = sqlite3.connect(
            path,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        for pragma in pragmas:
            self.run(f"pragma {pragma}")

    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return self.connection.execute(sql, parameters).fetchall()

    def lock(self, names: Iterable[str]) -> None:
        """A write transaction already has the whole file."""


class SqliteEngine:
    def __init__(self, location: str) -> None:
        self._readers: list[_Session] = []
        with ExitStack() as resources:
            if location == TEMPORARY:  # Readers have connections of their own, so it takes a file.
                location = f"{resources.enter_context(TemporaryDirectory())}/authz.db"
            self._path = Path(location).resolve()
            try:
                self._lock_file = resources.enter_context(Path(f"{self._path}-lock").open("a+b"))
                with self._exclusively():
                    self._writer = _Session(self._path, "synchronous = full", "fullfsync = on")
                    resources.callback(self._writer.connection.close)
                    _migrate(sqlite_utils.Database(self._writer.connection, execute_plugins=False))
            except (OSError, sqlite3.Error) as error:
                cause = error.strerror if isinstance(error, OSError) else error
                raise Unavailable(f"cannot open the database {location}: {cause}") from None
            self._resources = resources.pop_all()

    @contextmanager
    def reading(self) -> Iterator[_Session]:
        with _as_unavailable():
            try:
                session = self._readers.pop()
            except IndexError:
                session = _Session(self._path, "query_only = on")
            try:
                yield session
            finally:
                if len(self._readers) < _IDLE_READERS:
                    self._readers.append(session)
                else:
                    session.connection.close()

    @contextmanager
    def writing(self) -> Iterator[_Session]:
        with _as_unavailable(), self._exclusively():
            self._writer.run("begin immediate")
            try:
                yield self._writer
                self._writer.run("commit")
            finally:
                self._writer.connection.rollback()

    def close(self) -> None:
        while self._readers:
            self._readers.pop().connection.close()
        self._resources.close()

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        # SQLite's own lock is polled with sleeps, which can starve a writer, and before 3.51.3 a
        # write that overlaps another connection's checkpoint can corrupt the log.
        fcntl.flock(self._lock_file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._lock_file, fcntl.LOCK_UN)


@contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        state = {sqlite3.SQLITE_BUSY: "locked", sqlite3.SQLITE_FULL: "full"}.get(code, "failing")
        raise Unavailable(f"the store is {state}") from error


def _migrate(database: sqlite_utils.Database) -> None:
    def apply(statements: tuple[str, ...], database: sqlite_utils.Database) -> None:
        for statement in statements:
            database.execute(statement.format(text="text", clustered="without rowid"))

    migrations = sqlite_utils.Migrations("authz")
    for name, statements in MIGRATIONS.items():
        migrations(name=name)(partial(apply, statements))  # type: ignore[type-var]  # it is named
    refuse_newer(applied.name for applied in migrations.applied(database))
    database.enable_wal()
    migrations.apply(database)
