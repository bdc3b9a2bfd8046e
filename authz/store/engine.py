"""All that a database must provide. The SQL above it is written once, for every engine."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

Row = tuple[Any, ...]

STAMP = "select coalesce((select stamp from changes order by revision desc limit 1), 0)"


class Session(Protocol):
    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Run one statement, with `?` for each parameter, and return its rows."""


class WritingSession(Session, Protocol):
    # Rows that every tenant adds to are kept once for each lane, so that writers seldom meet.
    lane: int

    def write(self, sql: str, parameters: Sequence[object] = ()) -> None:
        """Like `run`, but it may wait to be sent with the next `run`, or with the commit."""

    def lock(self, kind: str, names: Iterable[str] = ("",)) -> None:
        """Exclude other writers of these names, from the next `run` to the transaction's end."""

    def announce(self, stamp: int) -> None:
        """Say what the policy's stamp will be once this transaction has committed."""


class Engine(Protocol):
    """A database with the current schema. Whatever goes wrong in it is raised as Unavailable."""

    def stamp(self) -> int:
        """The latest change's, or that of one which is being committed. Every Check asks."""

    def quick_read(self, sql: str) -> list[Row]:
        """A small read, which neither queues behind reports nor waits long for an answer."""

    def reading(self) -> AbstractContextManager[Session]:
        """A session in which each statement sees everything committed before it began."""

    def writing(self) -> AbstractContextManager[WritingSession]:
        """A transaction, on disk when the block ends. One thread at a time may ask for one."""

    def break_stalls(self) -> None:
        """Fail whatever has waited too long for an answer, so that its thread can try afresh."""

    def close(self) -> None: ...
