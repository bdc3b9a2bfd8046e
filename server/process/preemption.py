"""Stops gRPC's network threads from preempting the serving thread while the process is busy.

Each packet wakes one of those threads. On a core that they share with the serving thread, every
wake-up is a context switch that leaves the caches cold, just when there is no time to spare. Under
Linux's SCHED_BATCH a woken thread waits for its turn, and then reads many calls at once. That adds
milliseconds on a core that other programs keep busy, so it is used only near full load.
"""

import os
from contextlib import suppress
from pathlib import Path
from time import monotonic, process_time

_BUSY_CORES, _CALM_CORES = 0.85, 0.5
_GRPC_THREAD_NAME = "event_engine"


class Preemption:
    def __init__(self) -> None:
        # A policy that the operator has chosen is left alone.
        self._enabled = hasattr(os, "SCHED_BATCH") and os.sched_getscheduler(0) == os.SCHED_OTHER
        self._batching = False
        self._last = monotonic(), process_time()

    def adjust(self) -> None:
        """Call this a few times a second."""
        (began, used), self._last = self._last, (monotonic(), process_time())
        cores = (self._last[1] - used) / (self._last[0] - began)
        batching = cores > (_CALM_CORES if self._batching else _BUSY_CORES)
        if self._enabled and batching != self._batching:
            self._batching = batching
            _set_policy(os.SCHED_BATCH if batching else os.SCHED_OTHER)


def _set_policy(policy: int) -> None:
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # The thread has ended, or a sandbox forbids the call.
            if name.read_text().strip() == _GRPC_THREAD_NAME:
                os.sched_setscheduler(int(name.parent.name), policy, os.sched_param(0))
