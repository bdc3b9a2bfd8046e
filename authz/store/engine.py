"""All that a database must provide. The SQL above it is written once, for every engine."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

Row = tuple[Any, ...]


class Session(Protocol):
    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Run one statement, with `?` for each parameter, and return its rows."""

    def lock(self, names: Iterable[str]) -> None:
        """Exclude other writers of these names until the transaction ends."""


def revision_in(session: Session) -> int:
    return session.run("select max(revision) from changes")[0][0] or 0


class Engine(Protocol):
    """A database with the current schema. Whatever goes wrong in it is raised as Unavailable."""

    def reading(self) -> AbstractContextManager[Session]:
        """A session in which each statement sees everything committed before it began."""

    def writing(self) -> AbstractContextManager[Session]:
        """A transaction, on disk when the block ends. One thread at a time may ask for one."""

    def close(self) -> None: ...
