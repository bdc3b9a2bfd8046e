import asyncio
import inspect

import anyio
import pytest
import uvloop

from authz import InvalidArgument, Reason
from authz.client import AsyncClient
from tests.support.embedded import Embedded

UNKNOWN = {"broker_id": "nobody", "capability": "network"}
CALLS = {
    "check": lambda client: client.check(**UNKNOWN),
    "check that goes alone": lambda client: client.check(**UNKNOWN, content="hello"),
    "explain": lambda client: client.explain(**UNKNOWN),
}


async def awaited(pending):
    return await pending


async def gathered(pending):
    return (await asyncio.gather(pending))[0]


async def in_a_task_group(pending):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(pending)
        assert "coro=<" in repr(task)
    return task.result()


async def from_a_thread(pending):
    loop = asyncio.get_running_loop()
    return await asyncio.to_thread(lambda: asyncio.run_coroutine_threadsafe(pending, loop).result())


async def by_a_framework_that_inspects(pending):
    return await pending if inspect.iscoroutine(pending) else None


async def with_anyio(pending):
    with anyio.fail_after(10):
        return await pending


WAYS = [
    *(awaited, gathered, in_a_task_group, from_a_thread, by_a_framework_that_inspects, with_anyio),
    *(asyncio.create_task, asyncio.ensure_future, asyncio.shield),
    pytest.param(lambda pending: asyncio.wait_for(pending, 10), id="wait_for"),
]

each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
each_loop = pytest.mark.parametrize("library", [asyncio, uvloop], ids=["asyncio", "uvloop"])


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with Embedded(str(tmp_path_factory.mktemp("store") / "authz.db")) as server:
        yield server.address


@each_call
def test_a_forgotten_await_raises_instead_of_allowing(call):
    pending = call(AsyncClient())
    with pytest.raises(TypeError, match="await it"):
        bool(pending)
    pending.close()


@each_call
def test_python_still_warns_of_a_call_that_is_never_awaited(call):
    with pytest.warns(RuntimeWarning, match="never awaited"):
        call(AsyncClient())


@pytest.mark.parametrize("method", ["check", "explain"])
def test_arguments_are_validated_at_the_call(method):
    with pytest.raises(InvalidArgument, match="capability"):
        getattr(AsyncClient(), method)(capability="*")


@each_call
@each_loop
@pytest.mark.parametrize("way", WAYS)
def test_it_works_wherever_a_coroutine_does(address, call, library, way):
    async def ask():
        async with AsyncClient(address) as client:
            return await way(call(client))

    assert library.run(ask()).reason is Reason.BROKER_UNKNOWN


@each_call
@each_loop
def test_it_can_be_a_loops_main_coroutine(address, call, library):
    assert library.run(call(AsyncClient(address))).reason is Reason.BROKER_UNKNOWN
