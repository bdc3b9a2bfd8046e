"""One serving process: the authority, with its gRPC and HTTP servers."""

import gc
import resource
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from authz.authority.core import Core

from ..dispatch.callers import Callers
from ..dispatch.dispatcher import Dispatcher
from ..dispatch.log import Log
from ..dispatch.metrics import Metrics
from ..rpc.server import GrpcServer
from .preemption import Preemption
from .settings import Settings

GRACE_SECONDS = 5
_WATCH_SECONDS = 0.25


def stop_on_signals(stopping: threading.Event) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        # A new thread sets the event, because the interrupted one may hold the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())


def work(
    settings: Settings,
    call_log: Log,
    metrics: Metrics,
    stopping: threading.Event,
    on_serving: Callable[[], object],
) -> None:
    """Serve until `stopping`, then finish the calls that are under way."""
    _raise_limit_on_open_files()
    callers = Callers(settings.keys)
    with ExitStack() as running:
        core = Core(
            settings.db,
            tokens=settings.tokens,
            config=settings.config,
            retention_days=settings.retention_days,
            on_commit=metrics.count_commit,
        )
        running.callback(core.close)
        stop_on_signals(stopping)  # Before this, a signal ends a start that is stuck.
        dispatcher = Dispatcher(
            core,
            callers,
            call_log,
            metrics,
            log_allows=settings.log_allows,
        )
        tls, shared = settings.tls, settings.workers > 1
        stops: list[Callable[[float], None]] = []
        running.callback(_stop_together, stops)
        if settings.http:
            from ..rest.server import HttpServer

            listener = settings.http.listen(shared=shared)
            stops.append(HttpServer(dispatcher, listener, tls.context() if tls else None).stop)
        grpc_server = GrpcServer(
            dispatcher,
            str(settings.listen),
            credentials=tls.credentials() if tls else None,
            shared=shared,
        )
        stops.append(grpc_server.stop)
        _tune_interpreter()
        on_serving()

        preemption = Preemption()
        while not stopping.wait(_WATCH_SECONDS):
            preemption.adjust()
            if callers.file:
                callers.file.reload()
            grpc_server.report(bool(core.readiness()))


def _stop_together(stops: list[Callable[[float], None]]) -> None:
    with ThreadPoolExecutor() as stopping:
        list(stopping.map(lambda stop: stop(GRACE_SECONDS), stops))


def _raise_limit_on_open_files() -> None:
    """Each connection takes a descriptor, and the usual soft limit is only 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS reports a hard limit that it does not grant.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _tune_interpreter() -> None:
    # The collector runs less often, and never scans the policy, which is large and has no cycles.
    gc.freeze()
    gc.set_threshold(20_000)
    # A small call takes the GIL a dozen times, and by default waits 5 ms each time for a large one.
    sys.setswitchinterval(0.001)
