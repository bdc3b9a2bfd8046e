"""Standard gRPC health.

grpcio's own servicer sends under a lock that gRPC's one event thread takes when a watcher leaves,
so a watch that ends as another begins freezes the whole server. Nothing here waits for a lock.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import grpc
from grpc_health.v1 import health_pb2

from ..dispatch.admission import Pool

_messages: Any = health_pb2
_Response = _messages.HealthCheckResponse

Send = Callable[[Any], None]  # None ends the stream


class _Watcher:
    def __init__(self, status: Callable[[], int], send: Send) -> None:
        self._status, self._send = status, send
        self._told: int | None = None
        self._sending = threading.Lock()

    def update(self) -> None:
        """Whoever is sending looks again afterwards, so the last word is the current one."""
        while self._told != self._status() and self._sending.acquire(blocking=False):
            try:
                self._told = self._status()
                self._send(_Response(status=self._told))
            finally:
                self._sending.release()

    def end(self) -> None:
        self.update()
        self._send(None)


class Health:
    def __init__(self, names: list[str], pool: Pool) -> None:
        self._names, self._pool = names, pool
        self._ready = False
        self._watchers: set[_Watcher] = set()

    def report(self, ready: bool) -> None:
        if ready != self._ready:
            self._ready = ready
            self._tell(_Watcher.update)

    def stop(self) -> None:
        """Watches never end by themselves, and would hold a stop up for the whole of its grace."""
        self._ready = False
        self._tell(_Watcher.end)

    def Check(self, request: Any, context: grpc.ServicerContext) -> Any:
        if request.service not in self._names:
            context.abort(grpc.StatusCode.NOT_FOUND, "no service has that name")
        return _Response(status=self._status())

    def List(self, request: Any, context: grpc.ServicerContext) -> Any:
        response = _Response(status=self._status())
        return _messages.HealthListResponse(statuses=dict.fromkeys(self._names, response))

    def Watch(self, request: Any, context: grpc.ServicerContext, send: Send) -> None:
        known = request.service in self._names
        watcher = _Watcher(self._status if known else lambda: _Response.SERVICE_UNKNOWN, send)
        self._watchers.add(watcher)
        forget = partial(self._watchers.discard, watcher)
        if not context.add_callback(forget):  # The call has already ended.
            forget()
        watcher.update()

    Watch.experimental_non_blocking = True  # type: ignore[attr-defined]  # or each holds a thread

    def _status(self) -> int:
        status: int = _Response.SERVING if self._ready else _Response.NOT_SERVING
        return status

    def _tell(self, news: Callable[[_Watcher], None]) -> None:
        for watcher in self._watchers.copy():
            self._pool.submit(news, watcher)  # A send waits for as long as its client does.
