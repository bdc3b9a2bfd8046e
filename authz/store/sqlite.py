"""The embedded store: one file in WAL mode, which several processes may share.

Beside it is a lock file, by which writers take turns. That file also holds the policy's revision,
written before each change commits, so that a Check learns of a change by reading eight bytes.
"""

import fcntl
import mmap
import os
import sqlite3
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlite_utils

from authz.errors import FailedPrecondition, Unavailable
from authz.store.engine import REVISION, Row
from authz.store.schema import MIGRATIONS, refuse_newer

TEMPORARY = ":memory:"
_BUSY_SECONDS = 1
_IDLE_READERS = 8
_REVISION_FORMAT = struct.Struct("q")
_LOG_BYTES = 64 * 1024 * 1024  # what the log shrinks to, after a long reader let it grow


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
            self.connection.close()  # or it would keep its locks until it was collected
            raise

    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return self.connection.execute(sql, parameters).fetchall()


class _WritingSession(_Session):
    lane = 0

    def __init__(self, path: Path, lock_file: int, *pragmas: str) -> None:
        durable = "synchronous = full", "fullfsync = on", f"journal_size_limit = {_LOG_BYTES}"
        super().__init__(path, *pragmas, *durable)
        self._lock_file = lock_file

    def write(self, sql: str, parameters: Sequence[object] = ()) -> None:
        self.connection.execute(sql, parameters)

    def lock(self, kind: str, names: Iterable[str] = ("",)) -> None:
        """A write transaction already has the whole file."""

    def announce(self, revision: int) -> None:
        packed = _REVISION_FORMAT.pack(revision)
        if os.pread(self._lock_file, len(packed), 0) != packed:
            os.pwrite(self._lock_file, packed, 0)


class SqliteEngine:
    def __init__(self, location: str, *, alone: bool = False) -> None:
        """With `alone`, nobody else may have the file open, and only `writing` works."""
        self._readers: list[_Session] = []
        with ExitStack() as resources:
            if location == TEMPORARY:  # Readers have connections of their own, so it takes a file.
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

    def revision(self) -> int:
        revision: int = _REVISION_FORMAT.unpack_from(self._announced)[0]
        return revision

    def glance(self, sql: str) -> list[Row]:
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

    def _open(self, resources: ExitStack, *pragmas: str) -> None:
        self._lock_file = os.open(f"{self._path}-lock", os.O_RDWR | os.O_CREAT, 0o666)
        resources.callback(os.close, self._lock_file)
        with self._exclusively():
            self._writer = _WritingSession(self._path, self._lock_file, *pragmas)
            resources.callback(self._writer.connection.close)
            _migrate(sqlite_utils.Database(self._writer.connection, execute_plugins=False))
            self._writer.announce(self._writer.run(REVISION)[0][0])
        # Left for the collector to close, since a Check may be reading it as the store closes.
        self._announced = mmap.mmap(self._lock_file, _REVISION_FORMAT.size, prot=mmap.PROT_READ)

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
        migrations(name=name)(partial(apply, statements))  # type: ignore[type-var]  # it is named
    refuse_newer(applied.name for applied in migrations.applied(database))
    database.enable_wal()
    migrations.apply(database)
