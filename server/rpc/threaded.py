"""grpcio's ordinary handlers, which hold a thread for each call.

They serve the streams, and serve everything if the completion queue fails its self-test.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from time import monotonic
from typing import Any

import grpc

from authz.errors import Overloaded
from authz.scheduling.tasks import wait
from authz.transport.headers import header_map

from .calls import RECEIVE_SECONDS, Handler, request_never_came

_SHEDDING_THREADS = 4
_THREADS = 128
_BACKLOG = 1024
_CROWDED_SECONDS = 0.1

_this_thread = threading.local()


class Threads(ThreadPoolExecutor):
    """A bounded pool. Work past its backlog goes to threads on which `refuse_if_shed` raises.

    grpcio's own limit would answer RESOURCE_EXHAUSTED, which reads like a spent budget.
    """

    def __init__(self, name: str, *, threads: int, backlog: int) -> None:
        super().__init__(threads, name)
        shedding = _this_thread, "sheds", True
        self._shedders = ThreadPoolExecutor(_SHEDDING_THREADS, f"{name}-shed", setattr, shedding)
        self._room = threading.Semaphore(threads + backlog)
        self._most_reading = threads // 2
        self._reading: dict[grpc.ServicerContext, float] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._cancel_stalled, name=f"{name}-timeouts", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self.shutdown(wait=False)
        self._shedders.shutdown(wait=False)

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        try:
            if not self._room.acquire(blocking=False):
                return self._shedders.submit(work, *arguments, **keywords)
            future = super().submit(work, *arguments, **keywords)
        except RuntimeError:
            # No thread could be started, so the work stays queued for one that exists. Raising
            # here would end grpcio's serving thread.
            future = Future()
            future.set_result(None)
        future.add_done_callback(lambda _: self._room.release())
        return future

    def first_message(self, messages: Iterator[Any], context: grpc.ServicerContext) -> Any:
        """Waits for a call's request, but not for long if many threads are doing the same."""
        refuse_if_shed()
        self._reading[context] = monotonic()
        try:
            return next(messages)
        except (StopIteration, grpc.RpcError):
            raise request_never_came() from None
        finally:
            del self._reading[context]

    def _cancel_stalled(self) -> None:
        while not self._closed.wait(_CROWDED_SECONDS):
            crowded = len(self._reading) > self._most_reading
            too_old = monotonic() - (_CROWDED_SECONDS if crowded else RECEIVE_SECONDS)
            for context in [
                each for each, began in self._reading.copy().items() if began < too_old
            ]:
                context.cancel()


def refuse_if_shed() -> None:
    if hasattr(_this_thread, "sheds"):
        raise Overloaded


def add_unary_handlers(server: grpc.Server, handlers: Mapping[str, Handler], name: str) -> Threads:
    threads = Threads(name, threads=_THREADS, backlog=_BACKLOG)
    for path, handler in handlers.items():
        _, service, method = path.split("/")
        server.add_registered_method_handlers(service, {method: _unary(handler, threads)})
    return threads


class _Call:
    def __init__(self, messages: Iterator[bytes], context: grpc.ServicerContext, threads: Threads):
        self._messages, self._context, self._threads = messages, context, threads
        self.headers: Mapping[str, str] = header_map(context.invocation_metadata())
        self.deadline = monotonic() + context.time_remaining()

    async def receive(self) -> bytes:
        message: bytes = self._threads.first_message(self._messages, self._context)
        return message


def _unary(handler: Handler, threads: Threads) -> "grpc.RpcMethodHandler[Any, Any]":
    def handle(messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        reply = wait(handler(_Call(messages, context, threads)))
        context.set_trailing_metadata(reply.trailers)
        if reply.message is None:
            context.abort(reply.code, reply.details)
        return reply.message

    handle.experimental_thread_pool = threads  # type: ignore[attr-defined]
    # A stream of one message is the same on the wire. With a unary handler, grpcio would wait for
    # the message before the caller was admitted, so strangers could hold every thread.
    return grpc.stream_unary_rpc_method_handler(handle)
