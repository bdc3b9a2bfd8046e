"""The embedded store: one file in WAL mode, which several processes may share."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlite_utils

from authz.errors import FailedPrecondition, Unavailable
from authz.store.engine import STAMP, Row
from authz.store.schema import MIGRATIONS, refuse_newer
from authz.store.sqlite.lock_file import LockFile

TEMPORARY = ":memory:"
_BUSY_SECONDS = 1
_IDLE_READERS = 8
_LOG_BYTES = 64 * 1024 * 1024  # The WAL is truncated to this after a slow reader has let it grow.


class _Session:
    def __init__(self, path: Path, *pragmas: str) -> None:
        self.connection = sqlite3.connect(
            path,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        try:
            for pragma in pragmas:
                self.run(f"pragma {pragma}")
        except sqlite3.Error:
            self.connection.close()  # Otherwise it would hold its locks until garbage collection.
            raise

    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return self.connection.execute(sql, parameters).fetchall()


class _WritingSession(_Session):
    lane = 0

    def __init__(self, path: Path, lock_file: LockFile, *pragmas: str) -> None:
        durable = "synchronous = full", "fullfsync = on", f"journal_size_limit = {_LOG_BYTES}"
        # A statement that touches many pages would otherwise keep its undo log in a file.
        super().__init__(path, *pragmas, *durable, "temp_store = memory")
        self._lock_file = lock_file

    def write(self, sql: str, parameters: Sequence[object] = ()) -> None:
        self.connection.execute(sql, parameters)

    def lock(self, kind: str, names: Iterable[str] = ("",)) -> None:
        """Does nothing, because a write transaction already locks the whole file."""

    def try_lock(self, kind: str, names: Iterable[str] = ("",)) -> Callable[[], set[str]]:
        return set

    def announce(self, stamp: int) -> None:
        self._lock_file.announce(stamp)


class SqliteEngine:
    def __init__(self, location: str, *, alone: bool = False) -> None:
        """With `alone`, nobody else may have the file open, and only `writing` works."""
        self._readers: list[_Session] = []
        with ExitStack() as resources:
            if location == TEMPORARY:  # Readers need their own connections, and so a real file.
                location = f"{resources.enter_context(TemporaryDirectory())}/authz.db"
            self._path = Path(location).resolve()
            try:
                self._open(resources, *(["locking_mode = exclusive"] if alone else []))
            except (OSError, sqlite3.Error) as error:
                if alone and _state_after(error) == "locked":
                    raise FailedPrecondition(f"{location} is in use; stop its servers") from None
                cause = error.strerror if isinstance(error, OSError) else error
                raise Unavailable(f"cannot open the database {location}: {cause}") from None
            self._resources = resources.pop_all()

    def stamp(self) -> int:
        return self._lock_file.stamp()

    local_stamp = stamp

    def quick_read(self, sql: str) -> list[Row]:
        with self.reading() as session:
            return session.run(sql)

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
    def writing(self) -> Iterator[_WritingSession]:
        with _as_unavailable(), self._lock_file.held():
            self._writer.run("begin immediate")
            try:
                yield self._writer
                self._writer.run("commit")
            finally:
                self._writer.connection.rollback()

    def break_stalls(self) -> None:
        """Does nothing, because a read or write that hangs on the disk cannot be interrupted."""

    def close(self) -> None:
        while self._readers:
            self._readers.pop().connection.close()
        self._resources.close()

    def _open(self, resources: ExitStack, *pragmas: str) -> None:
        self._lock_file = LockFile(Path(f"{self._path}-lock"))
        resources.callback(self._lock_file.close)
        with self._lock_file.held():
            self._writer = _WritingSession(self._path, self._lock_file, *pragmas)
            resources.callback(self._writer.connection.close)
            _migrate(sqlite_utils.Database(self._writer.connection, execute_plugins=False))
            self._writer.announce(self._writer.run(STAMP)[0][0])


@contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise Unavailable(f"the store is {_state_after(error)}") from error


def _state_after(error: Exception) -> str:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return {sqlite3.SQLITE_BUSY: "locked", sqlite3.SQLITE_FULL: "full"}.get(code, "failing")


def _migrate(database: sqlite_utils.Database) -> None:
    def apply(statements: tuple[str, ...], database: sqlite_utils.Database) -> None:
        for statement in statements:
            database.execute(statement.format(text="text", clustered="without rowid"))

    migrations = sqlite_utils.Migrations("authz")
    for name, statements in MIGRATIONS.items():
        migrations(name=name)(partial(apply, statements))  # type: ignore[type-var]  # partial has no __name__
    refuse_newer(applied.name for applied in migrations.applied(database))
    database.enable_wal()
    migrations.apply(database)
