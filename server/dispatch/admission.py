"""The threads that run calls: as few at once as will do, behind a queue that is bounded.

Python runs one thread at a time, so many that are all awake only get in each other's way. A few
hold slots and take call after call. One that is about to wait for the store gives its slot up.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Self

from authz import Unavailable

# Each call that waits for a commit holds a thread, so this is also the largest group commit.
_THREADS = 128
_BACKLOG = 2048
_SLOTS = 4
_SHEDDING_THREADS = 4
_STALL_SECONDS = 0.02
# grpcio wants a future only to count calls, for a limit that we do not set.
_TAKEN: Future[None] = Future()
_TAKEN.set_result(None)


class _ThisThread(threading.local):
    sheds = False
    give_up_slot: Callable[[], None] | None = None


_this_thread = _ThisThread()


def refuse_if_shed() -> None:
    """What a Pool runs must begin with this, unless it is cheap and never waits."""
    if _this_thread.sheds:
        raise Unavailable("the authority is overloaded; retry shortly")


def about_to_wait() -> None:
    if _this_thread.give_up_slot:
        _this_thread.give_up_slot()


class Pool(ThreadPoolExecutor):  # in name only: grpcio takes no other kind for a stream
    """Work past `threads + backlog` goes to threads on which `refuse_if_shed` raises.

    grpcio's own limit would answer RESOURCE_EXHAUSTED, which reads like a spent budget.
    """

    def __init__(self, name: str, *, threads: int, backlog: int) -> None:
        # The threads that it inherits are the ones that shed.
        super().__init__(_SHEDDING_THREADS, f"{name}-shed", setattr, (_this_thread, "sheds", True))
        self._name, self._unborn, self._room = name, threads, threads + backlog
        self._lock = threading.Lock()
        self._queue: deque[Callable[[], object]] = deque()
        # A thread is known by the lock that it sleeps on.
        self._asleep: list[threading.Lock] = []
        self._slots: set[threading.Lock] = set()
        self._waiting = threading.Event()  # for a slot
        self._start(self._watch)

    @classmethod
    def for_calls(cls, name: str) -> Self:
        return cls(name, threads=_THREADS, backlog=_BACKLOG)

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        """The work must deliver its own result and catch its own errors, as grpcio's does."""
        with self._lock:
            if not self._room:
                return super().submit(work, *arguments, **keywords)
            self._room -= 1
            self._queue.append(partial(work, *arguments, **keywords))
            self._fill_slot()
        return _TAKEN

    def _fill_slot(self) -> None:
        served = not self._queue or (len(self._slots) < _SLOTS and self._wake())
        if not served and not self._waiting.is_set():
            self._waiting.set()

    def _wake(self) -> bool:
        """Gives one more thread a slot, if there is a thread to be had."""
        if self._asleep:
            alarm = self._asleep.pop()  # the last asleep has the warmest cache
            alarm.release()
        elif self._unborn:
            try:
                self._start(partial(self._serve, alarm := threading.Lock()))
            except RuntimeError:  # The system has none to spare. Raising would end gRPC's loop.
                return False
            self._unborn -= 1
        else:
            return False
        self._slots.add(alarm)
        return True

    def _start(self, run: Callable[[], None]) -> None:
        threading.Thread(target=run, name=self._name, daemon=True).start()

    def _serve(self, alarm: threading.Lock) -> None:
        _this_thread.give_up_slot = partial(self._give_up_slot, alarm)
        alarm.acquire()
        job = None
        while True:
            with self._lock:
                if job:
                    self._room += 1
                    self._slots.discard(alarm)
                job = None
                if self._queue and (alarm in self._slots or len(self._slots) < _SLOTS):
                    self._slots.add(alarm)
                    job = self._queue.popleft()
                else:
                    self._slots.discard(alarm)
                    self._asleep.append(alarm)
            if job:
                job()
            else:
                alarm.acquire()

    def _give_up_slot(self, alarm: threading.Lock) -> None:
        with self._lock:
            self._slots.discard(alarm)
            self._fill_slot()

    def _watch(self) -> None:
        """Takes the slots back when the queue stands still, as when clients are slow to send."""
        oldest = None
        while self._waiting.wait():
            time.sleep(_STALL_SECONDS)
            with self._lock:
                if not self._queue:
                    self._waiting.clear()
                elif self._queue[0] is oldest:
                    self._slots.clear()
                    while len(self._slots) < len(self._queue) and self._wake():
                        pass
                oldest = self._queue[0] if self._queue else None
