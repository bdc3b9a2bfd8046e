"""One thread does the work, and whatever arrives in the meantime is done together next."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from copy import copy
from typing import Any, Generic, TypeVar

from authz.errors import AuthzError, InternalError, Unavailable

Kind = TypeVar("Kind")

log = logging.getLogger("authz")

TIMEOUT_SECONDS = 3
TOO_SLOW = "the store is not answering"
_IDLE_SECONDS = 0.2
_LARGEST_GROUP = 2_000
_LONGEST_QUEUE = 20_000


class _Job:
    __slots__ = ("done", "item", "kind", "outcome", "size")

    def __init__(self, kind: Any, item: object, size: int) -> None:
        self.kind, self.item, self.size = kind, item, size
        self.outcome: Any = None
        # Releasing a lock cannot fail, so a caller that has gone away disturbs nobody.
        self.done = threading.Lock()
        self.done.acquire()


class BatchQueue(Generic[Kind]):
    """`work` gets neighbouring items of one kind, and gives each its result or its error."""

    def __init__(
        self,
        name: str,
        work: Callable[[Kind, list[Any]], list[Any]],
        when_idle: Callable[[], object] = lambda: None,
    ) -> None:
        self._work, self._when_idle = work, when_idle
        self._queue: deque[_Job] = deque()
        self._queued = 0
        self._closed = False
        self._changed = threading.Condition(threading.Lock())
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def submit(self, kind: Kind, item: object, size: int = 1) -> Any:
        """Wait for the item's result. The work on it begins after this call does."""
        job = _Job(kind, item, size)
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
            raise copy(job.outcome)  # A whole group may share it, and each adds a traceback.
        return job.outcome

    def close(self) -> None:
        """Finish what is queued, and stop."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(TIMEOUT_SECONDS)

    def _withdraw(self, job: _Job) -> None:
        """Unless its work has begun, and so may yet land."""
        with self._changed:
            if job in self._queue:
                self._queue.remove(job)
                self._queued -= job.size

    def _run(self) -> None:
        while (group := self._next_group()) or not self._closed:
            try:
                if not group:
                    self._when_idle()
                    continue
                outcomes = self._work(group[0].kind, [job.item for job in group])
            except AuthzError as error:
                outcomes = [error] * len(group)
            except Exception:
                log.exception("work on the store failed, and was rolled back")
                outcomes = [InternalError()] * len(group)
            for job, outcome in zip(group, outcomes, strict=True):
                job.outcome = outcome
                job.done.release()

    def _next_group(self) -> list[_Job]:
        with self._changed:
            if not (self._queue or self._closed):
                self._changed.wait(_IDLE_SECONDS)
            group: list[_Job] = []
            size = 0
            while self._queue and size < _LARGEST_GROUP:
                if group and self._queue[0].kind != group[0].kind:
                    break
                group.append(self._queue.popleft())
                size += group[-1].size
            self._queued -= size
            return group
