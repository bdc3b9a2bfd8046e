import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from authz import Unavailable
from authz.store import batch_queue
from authz.v1.check_pb2 import CheckRequest
from authz_server.dispatch import admission
from tests.support.doors import Connection
from tests.support.embedded import Embedded
from tests.support.programs import eventually


def test_calls_past_the_backlog_are_shed_as_unavailable_and_the_rest_are_served(db, monkeypatch):
    monkeypatch.setattr(admission, "_THREADS", 2)
    monkeypatch.setattr(admission, "_BACKLOG", 3)
    release = threading.Event()
    with Embedded(db) as server, closing(Connection(server.address)) as connection:
        perform = server.dispatcher.perform
        server.dispatcher.perform = lambda *call: release.wait(30) and perform(*call)
        calls = [connection.method("check").future(CheckRequest(capability="a")) for _ in range(50)]
        eventually(lambda: sum(call.done() for call in calls) == 45)
        release.set()
        assert Counter(call.code().name for call in calls) == {"UNAVAILABLE": 45, "OK": 5}
        assert connection.call("check", capability="a")["reason"] == "REASON_TOKEN_MISSING"


@pytest.mark.parametrize(
    "method",
    [
        "/authz.v1.AuthzService/Check",
        "/envoy.service.auth.v3.Authorization/Check",
        "/grpc.health.v1.Health/Check",
    ],
)
def test_a_strangers_unfinished_calls_hold_up_no_check(db, keys, monkeypatch, method):
    monkeypatch.setattr(admission, "_THREADS", 2)
    release = threading.Event()
    with (
        Embedded(db, keys=keys) as server,
        closing(Connection(server.address, [("x-authz-key", "key-enforcer")])) as connection,
    ):
        send = connection.channel.stream_unary(method)
        unfinished = [send.future(iter(release.wait, True)) for _ in range(8)]
        try:
            assert connection.call("check", capability="a")["reason"] == "REASON_TOKEN_MISSING"
        finally:
            release.set()
            for call in unfinished:
                call.exception(30)


def test_the_queue_for_the_store_is_bounded_and_abandoned_work_is_not_done(monkeypatch):
    monkeypatch.setattr(batch_queue, "TIMEOUT_SECONDS", 0.2)
    release, done = threading.Event(), []

    def work(_, items):
        done.extend(items)
        release.wait(30)
        return items

    with closing(batch_queue.BatchQueue("test", work)) as queue, ThreadPoolExecutor() as pool:
        under_way = pool.submit(queue.submit, "kind", "first")
        eventually(lambda: done)
        with pytest.raises(Unavailable, match="overloaded"):
            queue.submit("kind", "too much", size=10**6)
        with pytest.raises(Unavailable, match="not answering"):
            queue.submit("kind", "abandoned")
        assert "not answering" in str(under_way.exception())
        release.set()
        monkeypatch.undo()
        assert queue.submit("kind", "last") == "last"
    assert done == ["first", "last"]
