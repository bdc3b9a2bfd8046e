"""Copies a whole SQLite store: `back_up` to a new file, and `migrate` to another store."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from authz.errors import FailedPrecondition, Unavailable
from authz.store import rows
from authz.store.engine import STAMP, Row, Session, WritingSession
from authz.store.sqlite.engine import SqliteEngine
from authz.store.store import is_url, open_store

_ROWS_AT_A_TIME = 5_000


def back_up(source: str, destination: Path) -> None:
    """Writes a consistent snapshot of a live store. `destination` appears whole or not at all."""
    path = _existing_file(source)
    if destination.exists():
        raise FailedPrecondition(f"{destination} exists; choose another name, or remove it")
    try:
        with (
            closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as live,
            TemporaryDirectory(dir=destination.parent, prefix=".authz-backup-") as folder,
        ):
            live.execute(STAMP).fetchall()  # This fails if the file is not an authz store.
            draft = Path(folder, "draft")
            live.execute("vacuum into ?", [str(draft)])
            _sync(draft)
            draft.rename(destination)
        _sync(destination.parent)
    except (OSError, sqlite3.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise Unavailable(f"cannot back up {source} to {destination}: {cause}") from None


def migrate(source: str, destination: str) -> dict[str, int]:
    """Copy everything into an empty store, in one transaction. Returns each table's row count."""
    with (
        closing(SqliteEngine(str(_existing_file(source)), alone=True)) as old,
        closing(open_store(destination)) as new,
        old.writing() as reader,
        new.engine.writing() as writer,
    ):
        writer.lock("policy")
        if any(_count(writer, table) for table in rows.KEPT):
            raise FailedPrecondition("the destination already holds data; migrate to an empty one")
        counts = {table.name: _copy(table, reader, writer) for table in rows.KEPT}
        writer.announce(writer.run(STAMP)[0][0])
    return counts


def _copy(table: rows.Table, reader: Session, writer: WritingSession) -> int:
    expected = _count(reader, table)
    for page in _pages(reader, table):
        rows.put(writer, table, page)
    if (copied := _count(writer, table)) != expected:
        raise Unavailable(f"{copied} of {expected} rows of {table.name} arrived; nothing was kept")
    return copied


def _pages(session: Session, table: rows.Table) -> Iterator[list[Row]]:
    past = f"({', '.join(table.key)}) > ({', '.join('?' * len(table.key))})"
    after: Row = ()
    while page := rows.select(session, table, {past: after}, _ROWS_AT_A_TIME):
        yield page
        after = page[-1][: len(table.key)]


def _count(session: Session, table: rows.Table) -> int:
    count: int = session.run(f"select count(*) from {table.name}")[0][0]
    return count


def _existing_file(location: str) -> Path:
    if is_url(location):
        raise FailedPrecondition("the source must be an SQLite file; for PostgreSQL, use pg_dump")
    if not Path(location).is_file():
        raise FailedPrecondition(f"there is no database at {location}")
    return Path(location).resolve()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
