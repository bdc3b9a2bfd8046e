"""The threads that run calls, behind a queue that cannot grow without bound."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from authz import Unavailable

T = TypeVar("T")

_SHEDDING_THREADS = 4


class _ThisThread(threading.local):
    sheds = False


_this_thread = _ThisThread()


def refuse_if_shed() -> None:
    """What a SheddingPool runs must begin with this, unless it is cheap and never waits."""
    if _this_thread.sheds:
        raise Unavailable("the authority is overloaded; retry shortly")


class SheddingPool(ThreadPoolExecutor):
    """Work past `threads + backlog` goes to threads on which `refuse_if_shed` raises.

    grpcio's own limit would answer RESOURCE_EXHAUSTED, which reads like a spent budget.
    """

    def __init__(self, name: str, *, threads: int, backlog: int) -> None:
        super().__init__(threads, name)
        self._room = threads + backlog
        self._unfinished: set[Future[Any]] = set()
        self._overflow = ThreadPoolExecutor(
            _SHEDDING_THREADS, f"{name}-shed", setattr, (_this_thread, "sheds", True)
        )

    def submit(self, work: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        if len(self._unfinished) >= self._room:
            return self._overflow.submit(work, *arguments, **keywords)
        future = super().submit(work, *arguments, **keywords)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future
