from math import inf

import pytest

from authz_server.rpc import read_slots
from authz_server.rpc.calls import RECEIVE_SECONDS
from authz_server.rpc.read_slots import _MOST_WAITING, _OWN_SLOTS, _SHARED_SLOTS, ReadSlots
from tests.support.programs import eventually


class Reader:
    def __init__(self, connection):
        self.connection, self.reads, self.cancelled = connection, 0, False
        self.arrived, self.deadline = read_slots.monotonic(), inf

    def begin(self):
        self.reads += 1

    def peer(self):
        return self.connection

    def shed(self):
        self.cancelled = True


@pytest.fixture
def slots(monkeypatch, clock):
    monkeypatch.setattr(read_slots, "monotonic", clock)
    slots = ReadSlots()
    yield slots
    slots.close()


def arrive(slots, connections):
    calls = list(map(Reader, connections))
    for call in calls:
        slots.acquire(call)
    return calls


def test_a_connection_that_fills_the_shared_slots_does_not_delay_another(slots):
    busy = arrive(slots, "a" * 100)
    assert sum(call.reads for call in busy) == _SHARED_SLOTS + 1
    first, second = arrive(slots, "bb")
    assert (first.reads, second.reads) == (1, 0)
    slots.release(first)
    slots.fill()
    assert second.reads == 1


@pytest.mark.parametrize("connections", [1, 7, 100])
@pytest.mark.parametrize("end", [0, -1], ids=["oldest first", "newest first"])
def test_each_call_is_read_once_within_the_limit_and_no_slot_leaks(slots, connections, end):
    for _ in range(2):
        left = calls = arrive(slots, [number % connections for number in range(200)])
        most = _SHARED_SLOTS + min(connections, _OWN_SLOTS)
        assert sum(call.reads for call in calls) == most
        while reading := [call for call in left if call.reads]:
            assert len(reading) <= most
            slots.release(reading[end])
            slots.fill()
            left = [call for call in left if call is not reading[end]]
        assert {(call.reads, call.cancelled) for call in calls} == {(1, False)}
        assert not slots.busy()


def test_a_call_that_has_waited_a_third_of_its_time_is_shed_unread(slots, clock):
    reading = arrive(slots, "a" * (_SHARED_SLOTS + 1))
    late, timely = arrive(slots, "aa")
    late.deadline, timely.deadline = clock.now + 2.9, clock.now + 3.1
    clock.advance(1)
    slots.release(reading[0])
    slots.fill()
    assert [(call.reads, call.cancelled) for call in (late, timely)] == [(0, True), (1, False)]


def test_calls_past_the_limit_on_waiting_are_shed(slots):
    calls = arrive(slots, "a" * (_SHARED_SLOTS + 1 + _MOST_WAITING + 5))
    assert [call.reads for call in calls if call.cancelled] == [0] * 5


@pytest.mark.parametrize(
    "count",
    [2, pytest.param(5)],
)
def test_the_connection_with_the_most_waiting_is_the_one_that_is_shed(slots, count):
    arrive(slots, "a" * (_SHARED_SLOTS + 1 + _MOST_WAITING))
    assert not any(call.cancelled for call in arrive(slots, "b" * count))


def test_a_request_that_never_arrives_is_cancelled(slots, clock):
    stalled = arrive(slots, "a" * (_SHARED_SLOTS + 1))
    clock.advance(RECEIVE_SECONDS + 1)
    (recent,) = arrive(slots, "b")
    eventually(lambda: all(call.cancelled for call in stalled))
    assert not recent.cancelled


def test_a_stalled_connection_gives_way_to_a_new_one_when_no_slot_is_left(slots, clock):
    arrive(slots, "a" * _SHARED_SLOTS)
    oldest, *_ = arrive(slots, range(_OWN_SLOTS))
    clock.advance(1)
    (new,) = arrive(slots, "b")
    assert (oldest.cancelled, new.reads) == (True, 0)
    slots.release(oldest)
    slots.fill()
    assert new.reads == 1
