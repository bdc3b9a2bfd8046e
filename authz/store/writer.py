"""Group commit: one thread writes, and whatever arrives during a sync shares the next one.

That thread is also the first to learn that the store is away, locked or full. When it has nothing
to write it probes, which is how it notices with no traffic, and how service resumes.
"""

import logging
from collections.abc import Callable
from math import inf
from time import monotonic
from typing import Any, TypeVar

from authz.errors import Unavailable
from authz.store.batch_queue import TIMEOUT_SECONDS, TOO_SLOW, BatchQueue
from authz.store.store import Store
from authz.store.transaction import Transaction

Result = TypeVar("Result")
# Does the work of several items in one transaction. An item that fails yields its error.
Handler = Callable[[Transaction, list[Any]], list[Any]]

log = logging.getLogger("authz")

_STALL_SECONDS = 2


class Writer:
    def __init__(self, store: Store, on_commit: Callable[[float], object] | None) -> None:
        self._store, self._on_commit = store, on_commit
        self._fault: str | None = None
        self._stalls_at = inf
        self._queue = BatchQueue("authz-writer", self._commit, when_idle=self._probe)

    def fault(self) -> str | None:
        """Why the store is unusable, if it is."""
        if self._fault is None and monotonic() > self._stalls_at:
            return TOO_SLOW
        return self._fault

    def submit(self, handler: Handler, item: object, size: int = 1) -> Any:
        """Wait until the item is on disk. Neighbours with the same handler commit together."""
        return self._queue.submit(handler, item, size)

    def run(self, work: Callable[[Transaction], Result]) -> Result:
        """Do one piece of work in a transaction of its own."""
        given_up_at = monotonic() + TIMEOUT_SECONDS

        def unless_given_up(transaction: Transaction, _: object) -> list[Result]:
            outcome = work(transaction)
            # Or an approval whose caller has moved on could land after a later refusal.
            if monotonic() > given_up_at:
                raise Unavailable(TOO_SLOW)
            return [outcome]

        result: Result = self.submit(unless_given_up, None)
        return result

    def break_stalls(self) -> None:
        self._store.engine.break_stalls()

    def close(self) -> None:
        self._queue.close()
        self._fault = "the authority is closed"

    def _commit(self, handler: Handler, items: list[Any]) -> list[Any]:
        began = monotonic()
        outcomes = self._transact(lambda transaction: handler(transaction, items))
        if self._on_commit:
            self._on_commit(monotonic() - began)
        return outcomes

    def _probe(self) -> None:
        # Only a write shows that a full disk has room again, but a healthy store is left unworn.
        self._transact(lambda transaction: transaction.probe(write=self._fault is not None))
        if self._fault:
            log.info("the store is usable again")
            self._fault = None

    def _transact(self, work: Callable[[Transaction], Result]) -> Result:
        self._stalls_at = monotonic() + _STALL_SECONDS
        try:
            with self._store.transaction() as transaction:
                return work(transaction)
        except Unavailable as error:
            if self._fault != str(error):
                log.error("%s: %s", error, error.__cause__ or "a change was given up")
            self._fault = str(error)
            raise
        finally:
            self._stalls_at = inf
