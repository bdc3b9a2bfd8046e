"""A queue with one worker thread, which handles everything that is waiting as one batch."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, Generic, TypeVar

from authz.errors import AuthzError, InternalError, Unavailable

Item = TypeVar("Item")
Result = TypeVar("Result")
# Returns a result or an error for each item, in order. If it raises, every item fails.
Work = Callable[[Sequence[Item]], Sequence[Result | AuthzError]]

log = logging.getLogger("authz")

TIMEOUT_SECONDS = 3
TOO_SLOW = "the store is not answering"
_IDLE_SECONDS = 0.2
_LARGEST_BATCH = 2_000
_LONGEST_QUEUE = 20_000


class _Job(Generic[Item, Result]):
    __slots__ = ("done", "item", "outcome", "size", "work")
    outcome: Result | AuthzError

    def __init__(self, work: Work[Item, Result], item: Item, size: int) -> None:
        self.work, self.item, self.size = work, item, size
        # Releasing a lock cannot fail, so a caller that has timed out does not affect the batch.
        self.done = threading.Lock()
        self.done.acquire()


class BatchQueue:
    def __init__(self, name: str, when_idle: Callable[[], object] = lambda: None) -> None:
        self._when_idle = when_idle
        self._queue: deque[_Job[Any, Any]] = deque()
        self._queued = 0
        self._closed = False
        self._changed = threading.Condition(threading.Lock())
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def submit(self, work: Work[Item, Result], item: Item, size: int = 1) -> Result:
        """Waits for the item's result. Neighbouring items with the same `work` share a batch.

        The batch starts after this call does, so it sees everything committed before the call.
        """
        job = _Job(work, item, size)
        with self._changed:
            if self._closed:
                raise Unavailable("the authority is closed")
            if self._queued + size > _LONGEST_QUEUE:
                raise Unavailable("the authority is overloaded; retry shortly")
            self._queue.append(job)
            self._queued += size
            self._changed.notify()
        if not job.done.acquire(timeout=TIMEOUT_SECONDS):
            self._withdraw(job)
            raise Unavailable(TOO_SLOW)
        if isinstance(job.outcome, AuthzError):
            raise copy(job.outcome)  # A batch shares one error, and each raise adds a traceback.
        return job.outcome

    def close(self) -> None:
        """Finishes what is queued, and stops the thread."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(TIMEOUT_SECONDS)

    def _withdraw(self, job: _Job[Any, Any]) -> None:
        """Removes a job that is still queued. A job that has started may still commit."""
        with self._changed:
            if job in self._queue:
                self._queue.remove(job)
                self._queued -= job.size

    def _run(self) -> None:
        while (batch := self._next_batch()) or not self._closed:
            try:
                if not batch:
                    self._when_idle()
                    continue
                outcomes = batch[0].work([job.item for job in batch])
            except AuthzError as error:
                outcomes = [error] * len(batch)
            except Exception:
                log.exception("work on the store failed, and was rolled back")
                outcomes = [InternalError()] * len(batch)
            for job, outcome in zip(batch, outcomes, strict=True):
                job.outcome = outcome
                job.done.release()

    def _next_batch(self) -> list[_Job[Any, Any]]:
        with self._changed:
            if not (self._queue or self._closed):
                self._changed.wait(_IDLE_SECONDS)
            batch: list[_Job[Any, Any]] = []
            size = 0
            while self._queue and size < _LARGEST_BATCH:
                if batch and self._queue[0].work != batch[0].work:
                    break
                batch.append(self._queue.popleft())
                size += batch[-1].size
            self._queued -= size
            return batch
