"""Nothing that a handler does may end grpcio's one serving thread, or keep a call alive."""

import gc
import logging
import threading
from contextlib import closing
from types import SimpleNamespace

import grpc
import pytest
from grpc._cython import cygrpc

from authz.scheduling.tasks import completion
from authz_server.rpc import completion_queue
from authz_server.rpc.calls import Reply
from tests.support.doors import Connection


async def echo(call):
    return Reply(await call.receive())


async def echo_from_another_thread(call):
    reply = await echo(call)
    return await completion(lambda resume: threading.Thread(target=resume, args=[reply]).start())


async def raise_at_once(call):
    raise KeyError


async def raise_after_reading(call):
    await call.receive()
    raise KeyError


async def exit_after_reading(call):
    await call.receive()
    raise SystemExit


async def send_bad_trailers(call):
    return Reply(await call.receive(), (("Not A Name", "\n"),))


async def send_no_reply(call):
    await call.receive()


BROKEN = raise_at_once, raise_after_reading, exit_after_reading, send_bad_trailers, send_no_reply


@pytest.fixture
def begin(monkeypatch):
    # pytest keeps each log record, whose traceback would keep the failed call alive.
    monkeypatch.setattr(logging.getLogger("authz"), "disabled", True)
    server = grpc.server(None)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    with closing(Connection(address)) as connection:
        handlers = echo, echo_from_another_thread, *BROKEN
        paths = {f"/t/{each.__name__}": each for each in handlers}
        close = completion_queue.serve(server, [paths], lambda: None, {})
        gc.disable()
        try:
            yield lambda handler, payload=b"": connection.channel.unary_unary(
                f"/t/{handler.__name__}"
            ).future(payload, 10)
            assert server.stop(10).wait(5), "something still refers to a call"
        finally:
            gc.enable()
            close()
            server.stop(0)


@pytest.mark.parametrize("handler", [echo, echo_from_another_thread])
def test_each_of_many_calls_gets_its_own_reply(begin, handler):
    payloads = [b"%d" % number for number in range(200)]
    calls = [begin(handler, payload) for payload in payloads]
    assert [call.result() for call in calls] == payloads


@pytest.mark.parametrize("handler", BROKEN)
def test_a_broken_handler_fails_its_own_calls_only(begin, handler):
    calls = [begin(handler) for _ in range(20)]  # more than there are accepts or slots
    codes = {call.code() for call in calls}
    assert not codes & {grpc.StatusCode.OK, grpc.StatusCode.DEADLINE_EXCEEDED}
    assert begin(echo, b"alive").result() == b"alive"


def test_the_self_test_notices_a_private_name_that_only_shedding_uses(monkeypatch):
    completion_queue.self_test()
    names = {name: value for name, value in vars(cygrpc).items() if name != "StatusCode"}
    monkeypatch.setattr(completion_queue, "_cygrpc", SimpleNamespace(**names))
    with pytest.raises((AttributeError, RuntimeError, grpc.RpcError)):
        completion_queue.self_test()
