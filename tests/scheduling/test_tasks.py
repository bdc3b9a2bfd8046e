import asyncio
import gc
import threading
import weakref

import pytest

from authz.scheduling.tasks import completion, in_event_loop, start, wait


async def awaiting(begin):
    return await completion(begin)


def at_once(outcome):
    return awaiting(lambda resume: resume(outcome))


def from_another_thread(outcome):
    return awaiting(lambda resume: threading.Thread(target=resume, args=[outcome]).start())


def with_asyncio(task):
    return asyncio.run(in_event_loop(task))


def test_a_task_continues_on_the_thread_that_resumes_it():
    resumes, outcomes = [], []

    async def task():
        return await completion(resumes.append), threading.current_thread().name

    start(task(), outcomes.append)
    assert outcomes == []
    other = threading.Thread(target=resumes.pop(), args=[7], name="other")
    other.start()
    other.join()
    assert outcomes == [(7, "other")]


def test_an_error_in_beginning_is_raised_inside_the_task():
    async def task():
        try:
            await completion(lambda resume: 1 / 0)
        except ZeroDivisionError:
            return await at_once("went on")

    assert wait(task()) == "went on"


@pytest.mark.parametrize("run", [wait, with_asyncio])
@pytest.mark.parametrize("deliver", [at_once, from_another_thread])
def test_the_caller_gets_the_result_or_the_exception(run, deliver):
    assert run(deliver(7)) == 7
    assert run(deliver(None)) is None
    with pytest.raises(KeyError, match="mine"):
        run(deliver(KeyError("mine")))


def test_a_task_that_does_not_wait_takes_no_turn_of_the_loop():
    with pytest.raises(StopIteration) as returned:
        in_event_loop(at_once(7)).send(None)
    assert returned.value.value == 7


def test_a_task_may_end_after_its_asyncio_caller_was_cancelled():
    resumes, errors = [], []

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, error: errors.append(error))
        caller = asyncio.create_task(in_event_loop(awaiting(resumes.append)))
        await asyncio.sleep(0)
        caller.cancel()
        resumes.pop()(7)
        await asyncio.wait([caller])
        assert caller.cancelled()

    asyncio.run(main())
    assert errors == []


def test_a_failed_task_is_freed_without_the_garbage_collector():
    resumes, request = [], threading.Event()
    alive = weakref.ref(request)

    async def task(request):
        await completion(resumes.append)

    gc.disable()
    try:
        start(task(request), lambda error: None)
        del request
        resumes.pop()(KeyError())
        assert alive() is None
    finally:
        gc.enable()
