"""Group commit: one thread writes, and whatever arrives during a sync shares the next one."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from authz.errors import AuthzError, Unavailable
from authz.store.store import Store
from authz.store.transaction import Transaction

Result = TypeVar("Result")
# Does the work of several items in one transaction. An item that fails yields its error.
Handler = Callable[[Transaction, list[Any]], list[Any]]

log = logging.getLogger("authz")

_PATIENCE_SECONDS = 3
_LARGEST_GROUP = 2_000
_LONGEST_QUEUE = 20_000


class _Job:
    __slots__ = ("done", "handler", "item", "outcome", "size")

    def __init__(self, handler: Handler, item: object, size: int) -> None:
        self.handler, self.item, self.size = handler, item, size
        self.outcome: Any = None
        # Releasing a lock cannot fail, so a caller that has gone away disturbs nobody.
        self.done = threading.Lock()
        self.done.acquire()


class Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue: deque[_Job] = deque()
        self._queued = 0
        self._closed = False
        self._changed = threading.Condition(threading.Lock())
        self._thread = threading.Thread(target=self._run, name="authz-writer", daemon=True)
        self._thread.start()

    def submit(self, handler: Handler, item: object, size: int = 1) -> Any:
        """Wait until the item is on disk. Neighbours with the same handler commit together."""
        job = _Job(handler, item, size)
        with self._changed:
            if self._closed:
                raise Unavailable("the authority is closed")
            if self._queued + size > _LONGEST_QUEUE:
                raise Unavailable("the authority is overloaded; retry shortly")
            self._queue.append(job)
            self._queued += size
            self._changed.notify()
        if not job.done.acquire(timeout=_PATIENCE_SECONDS):
            raise self._abandon(job)
        if isinstance(job.outcome, AuthzError):
            raise job.outcome
        return job.outcome

    def run(self, work: Callable[[Transaction], Result]) -> Result:
        """Do one piece of work in a transaction of its own."""
        result: Result = self.submit(lambda transaction, _: [work(transaction)], None)
        return result

    def close(self) -> None:
        """Finish what is queued, and stop."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(_PATIENCE_SECONDS)

    def _abandon(self, job: _Job) -> Unavailable:
        with self._changed:
            if job not in self._queue:
                return Unavailable("the store did not answer in time; the write may yet land")
            self._queue.remove(job)
            self._queued -= job.size
        return Unavailable("the store did not answer in time; nothing was written")

    def _run(self) -> None:
        while group := self._next_group():
            for job, outcome in zip(group, self._commit(group), strict=True):
                job.outcome = outcome
                job.done.release()

    def _next_group(self) -> list[_Job]:
        with self._changed:
            while not (self._queue or self._closed):
                self._changed.wait()
            group: list[_Job] = []
            size = 0
            while self._queue and size < _LARGEST_GROUP:
                if group and self._queue[0].handler != group[0].handler:
                    break
                group.append(self._queue.popleft())
                size += group[-1].size
            self._queued -= size
            return group

    def _commit(self, group: list[_Job]) -> list[Any]:
        try:
            with self._store.transaction() as transaction:
                return group[0].handler(transaction, [job.item for job in group])
        except AuthzError as error:
            return [error] * len(group)
        except Exception:
            log.exception("a write failed and was rolled back")
            return [AuthzError("internal error; the server's log has the cause")] * len(group)
