"""Runs the `--workers` processes, which share the ports and the store.

The supervisor replaces a worker that dies. Every worker stops when the supervisor exits.
"""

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

_POLL_SECONDS = 0.1
_RETRY_SECONDS = 1
# Workers are spawned, because gRPC does not survive a fork.
_spawning = multiprocessing.get_context("spawn")


class _Worker:
    def __init__(self, settings: Settings, metrics_table: Any, number: int) -> None:
        self._startup_pipe, worker_end = _spawning.Pipe(duplex=False)
        self.process: BaseProcess = _spawning.Process(
            target=_run_worker, args=(settings, metrics_table, number, worker_end)
        )
        self.process.start()
        worker_end.close()

    def wait_for_startup(self, stopping: threading.Event) -> str | None:
        """Waits for the worker to start. Returns its error, or None if serving or stopping."""
        with self._startup_pipe:
            while not self._startup_pipe.poll(_POLL_SECONDS):
                if stopping.is_set():
                    return None
            try:
                return str(self._startup_pipe.recv()) or None
            except EOFError:
                return "a worker died during startup"


def supervise(settings: Settings, on_serving: Callable[[], object]) -> None:
    stopping = threading.Event()
    stop_on_signals(stopping)
    table = _spawning.RawArray("d", ROW_LENGTH * settings.workers)
    workers = [_Worker(settings, table, number) for number in range(settings.workers)]
    try:
        for worker in workers:
            if failure := worker.wait_for_startup(stopping):
                raise FailedPrecondition(failure)
        if not stopping.is_set():
            on_serving()
        while not stopping.is_set():
            ended = wait([worker.process.sentinel for worker in workers], _POLL_SECONDS)
            for number, worker in enumerate(workers):
                # Ctrl-C may end a worker before the supervisor gets the signal, so the supervisor
                # waits briefly before treating the exit as a crash.
                if worker.process.sentinel in ended and not stopping.wait(_POLL_SECONDS):
                    worker.process.join()
                    log.error("worker %d ended with status %s", number, worker.process.exitcode)
                    workers[number] = _Worker(settings, table, number)
                    if failure := workers[number].wait_for_startup(stopping):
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


def _run_worker(
    settings: Settings, metrics_table: Any, number: int, startup_pipe: Connection
) -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C during startup prints no traceback.

    def stop_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        stopping.set()

    def on_serving() -> None:
        log.info("worker %d is process %s", number, multiprocessing.current_process().pid)
        startup_pipe.send("")

    threading.Thread(target=stop_with_parent, daemon=True).start()
    with Log() as call_log:
        try:
            work(settings, call_log, Metrics(metrics_table, number), stopping, on_serving)
        except AuthzError as error:
            startup_pipe.send(str(error))
