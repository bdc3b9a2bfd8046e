"""`--workers`: processes on one port and one store. A dead one is replaced; none outlives us."""

import logging
import multiprocessing
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from authz import AuthzError, FailedPrecondition

from ..dispatch.log import Log
from ..dispatch.metrics import ROW_LENGTH, Metrics
from .settings import Settings
from .worker import GRACE_SECONDS, stop_on_signals, work

log = logging.getLogger("authz")

_WATCH_SECONDS = 0.1
_RETRY_SECONDS = 1
# gRPC does not survive a fork.
_spawning = multiprocessing.get_context("spawn")


class _Worker:
    def __init__(self, settings: Settings, metrics_table: Any, number: int) -> None:
        self._news, theirs = _spawning.Pipe(duplex=False)
        self.process: BaseProcess = _spawning.Process(
            target=_run, args=(settings, metrics_table, number, theirs)
        )
        self.process.start()
        theirs.close()

    def failure_to_start(self, stopping: threading.Event) -> str | None:
        """Waits until the worker serves, or has said why it cannot."""
        with self._news:
            while not self._news.poll(_WATCH_SECONDS):
                if stopping.is_set():
                    return None
            try:
                return str(self._news.recv()) or None
            except EOFError:
                return "a worker died as it started"


def supervise(settings: Settings, on_serving: Callable[[], object]) -> None:
    stopping = threading.Event()
    stop_on_signals(stopping)
    table = _spawning.RawArray("d", ROW_LENGTH * settings.workers)
    workers = [_Worker(settings, table, number) for number in range(settings.workers)]
    try:
        for worker in workers:
            if failure := worker.failure_to_start(stopping):
                raise FailedPrecondition(failure)
        if not stopping.is_set():
            on_serving()
        while not stopping.is_set():
            ended = wait([worker.process.sentinel for worker in workers], _WATCH_SECONDS)
            for number, worker in enumerate(workers):
                # Ctrl-C reaches the workers too, and perhaps sooner than us.
                if worker.process.sentinel in ended and not stopping.wait(_WATCH_SECONDS):
                    worker.process.join()
                    log.error("worker %d ended with status %s", number, worker.process.exitcode)
                    workers[number] = _Worker(settings, table, number)
                    if failure := workers[number].failure_to_start(stopping):
                        log.error(
                            "worker %d cannot start, and will be retried: %s", number, failure
                        )
                        stopping.wait(_RETRY_SECONDS)
    finally:
        for worker in workers:
            worker.process.terminate()
        for worker in workers:
            worker.process.join(3 * GRACE_SECONDS)
            worker.process.kill()


def _run(settings: Settings, metrics_table: Any, number: int, news: Connection) -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback for a Ctrl-C while starting

    def stop_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        stopping.set()

    def on_serving() -> None:
        log.info("worker %d is process %s", number, multiprocessing.current_process().pid)
        news.send("")

    threading.Thread(target=stop_with_parent, daemon=True).start()
    with Log() as call_log:
        try:
            work(settings, call_log, Metrics(metrics_table, number), stopping, on_serving)
        except AuthzError as error:
            news.send(str(error))
