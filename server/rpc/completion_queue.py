"""Serves unary calls straight from grpcio's completion queue, with no thread for each call.

This is the only module that uses grpcio's private names. `self_test` tries them at start.

grpcio's one serving thread polls the queue, and calls any tag that is not its own with the event.
An exception from a tag would end that thread, and with it every RPC, so no tag here raises.
"""

import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import grpc

from authz.errors import OVERLOADED
from authz.scheduling.tasks import Resume, completion, start
from authz.transport.headers import header_map

from .calls import Call, Handler, Reply, request_never_came
from .read_slots import ReadSlots

log = logging.getLogger("authz")

# How many calls of one method can be accepted in one pass over the queue.
_ACCEPTS = 12
_HANDLED = None, ()  # what grpcio expects from a tag
_INTERNAL = Reply(None, (), grpc.StatusCode.INTERNAL, "internal error")
_CODES = {code: code.value[0] for code in grpc.StatusCode}
_SELF_TEST_SECONDS = 5

_cygrpc: Any = getattr(getattr(grpc, "_cython", None), "cygrpc", None)


def serve(server: grpc.Server, handlers: Mapping[str, tuple[Handler, ReadSlots]]) -> None:
    """Starts the server, with these handlers beside the ordinary ones that it already has."""
    state = server._state  # type: ignore[attr-defined]
    for path in handlers:
        state.server.register_method(path)
    server.start()
    phases = _Phases()
    for path, (handler, slots) in handlers.items():
        method = _Method(state, path, handler, slots, phases)
        for _ in range(_ACCEPTS):
            method.accept_another()


def self_test() -> None:
    """Serves two calls on a loopback port. Raises if this grpcio does not work as expected."""

    async def echo(call: Call) -> Reply:
        request, trailers = await call.receive(), (("echo", call.headers["echo"]),)
        if request and 0 < call.deadline - time.monotonic() < 2 * _SELF_TEST_SECONDS:
            return Reply(request, trailers)
        return Reply(None, trailers, grpc.StatusCode.NOT_FOUND, "empty")

    server, slots = grpc.server(None), ReadSlots()  # type: ignore[arg-type]
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    try:
        serve(server, {"/test/Echo": (echo, slots)})
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            send: Any = channel.unary_unary("/test/Echo")
            full, empty = (send.future(x, _SELF_TEST_SECONDS, [("echo", "1")]) for x in (b"a", b""))
            seen = full.result(), tuple(full.trailing_metadata()), empty.code(), empty.details()
    finally:
        stopped = server.stop(0).wait(_SELF_TEST_SECONDS)
        slots.close()
    if seen != (b"a", (("echo", "1"),), grpc.StatusCode.NOT_FOUND, "empty") or not stopped:
        raise RuntimeError(f"the test calls gave {seen}")


class _Phases:
    """Runs the handlers of all the requests that have arrived, and then sends all their replies.

    Alternating between Python and gRPC's core for each call keeps the processor's caches cold,
    and costs half as much again.
    """

    def __init__(self) -> None:
        self.requests: deque[tuple[Resume[bytes], bytes | Exception]] = deque()
        self.replies: deque[tuple[Any, Reply]] = deque()
        self._due = False

    def run_soon(self, raw_call: Any) -> None:
        """Has `run` called after the events that are queued now. Any thread may call this."""
        if not self._due:
            self._due = True
            raw_call.start_server_batch((), self.run)  # An empty batch completes at once.

    def run(self, event: object = None) -> object:
        self._due = True
        while self.requests:
            _guarded(*self.requests.popleft())
        self._due = False
        for _ in range(len(self.replies)):
            _guarded(_send, *self.replies.popleft())
        return _HANDLED


def _guarded(action: Callable[..., object], *arguments: object) -> object:
    try:
        action(*arguments)
    except BaseException:
        log.exception("a call failed inside the server")
    return _HANDLED


class _Method:
    def __init__(
        self, state: Any, path: str, handler: Handler, slots: ReadSlots, phases: _Phases
    ) -> None:
        self._state, self._path, self._handler = state, path, handler
        self._slots, self._phases = slots, phases
        self._tag = partial(_guarded, self._accepted)

    def accept_another(self) -> None:
        queue = self._state.completion_queue
        try:
            self._state.server.request_registered_call(queue, queue, self._path, self._tag)
        except ValueError:
            return  # The server is shutting down.

    def _accepted(self, event: Any) -> None:
        if event.success:
            self.accept_another()
            call = _Call(event, self._slots, self._phases)
            start(self._handler(call), call.reply)


class _Call:
    __slots__ = ("_phases", "_raw", "_resume", "_slots", "deadline", "headers")

    def __init__(self, event: Any, slots: ReadSlots, phases: _Phases) -> None:
        self._raw, self._slots, self._phases = event.call, slots, phases
        self.headers: Mapping[str, str] = header_map(event.invocation_metadata)
        self.deadline: float = event.call_details.deadline - time.time() + time.monotonic()

    def receive(self) -> Awaitable[bytes]:
        return completion(self._wait_for_slot)

    def _wait_for_slot(self, resume: Resume[bytes]) -> None:
        self._resume = resume
        self._slots.acquire(self)

    def read(self) -> None:
        tag = partial(_guarded, self._received)
        self._raw.start_server_batch((_cygrpc.ReceiveMessageOperation(0),), tag)

    def _received(self, event: Any) -> None:
        message = event.batch_operations[0].message()
        self._phases.requests.append(
            (self._resume, request_never_came() if message is None else message)
        )
        del self._resume
        if self._slots.release(self):
            self._phases.run_soon(self._raw)
        else:  # No other request is on its way, so there is nothing to wait for.
            self._phases.run()

    def peer(self) -> object:
        return self._raw.peer()

    def cancel(self) -> None:
        if raw := self._raw:
            raw.cancel(_cygrpc.StatusCode.unavailable, OVERLOADED)

    def reply(self, reply: Reply | Exception) -> None:
        """Any thread may call this."""
        if isinstance(reply, Exception):
            log.error("a handler raised", exc_info=reply)
            reply = _INTERNAL
        # gRPC cannot finish shutting down while anything still refers to one of its calls.
        raw, self._raw = self._raw, None
        self._phases.replies.append((raw, reply))
        self._phases.run_soon(raw)


def _send(raw_call: Any, reply: Reply) -> None:
    """The whole reply is one batch, and so one write."""
    message, trailers, code, details = reply
    operations = [
        _cygrpc.SendInitialMetadataOperation((), 0),
        _cygrpc.SendStatusFromServerOperation(trailers, _CODES[code], details.encode(), 0),
        _cygrpc.ReceiveCloseOnServerOperation(0),
    ]
    if message is not None:
        operations.append(_cygrpc.SendMessageOperation(message, 0))
    raw_call.start_server_batch(operations, _sent)


def _sent(event: object) -> object:
    return _HANDLED
