import threading
from queue import SimpleQueue

from authz_server.dispatch import admission
from authz_server.dispatch.admission import Pool, about_to_wait


def all_run_at_once(pool, count, first=lambda: None):
    meeting, met = threading.Barrier(count), SimpleQueue()

    def work():
        first()
        met.put(meeting.wait(20))

    for _ in range(count):
        pool.submit(work)
    return sorted(met.get(timeout=20) for _ in range(count)) == list(range(count))


def test_calls_that_wait_for_the_store_make_room_for_others(monkeypatch):
    monkeypatch.setattr(admission, "_STALL_SECONDS", 3600)
    assert all_run_at_once(Pool("test", threads=16, backlog=0), 16, first=about_to_wait)


def test_a_thread_that_cannot_be_started_is_tried_again():
    pool, refusals = Pool("test", threads=1, backlog=0), iter([True, True])
    start = pool._start

    def start_unless_refused(run):
        if next(refusals, False):
            raise RuntimeError("can't start new thread")
        start(run)

    pool._start = start_unless_refused
    assert all_run_at_once(pool, 1)


def test_calls_that_stall_unannounced_do_not_hold_up_the_rest():
    pool = Pool("test", threads=16, backlog=16)
    assert all_run_at_once(pool, 16)
    assert all_run_at_once(pool, 16)
