"""Standard gRPC health, on a real server process."""

import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse, HealthListRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from tests.support.doors import Connection
from tests.support.resources import resident_bytes
from tests.support.servers import Server


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        yield server


@pytest.fixture
def health(server):
    with closing(Connection(server.address)) as connection:
        yield HealthStub(connection.channel)


def status(reply):
    return HealthCheckResponse.ServingStatus.Name(reply.status)


def watch(health, service=""):
    return health.Watch(HealthCheckRequest(service=service), timeout=20)


def glimpse(health, service=""):
    replies = watch(health, service)
    first = status(next(replies))
    replies.cancel()
    return first


def test_health_follows_the_store(tmp_path, health):
    watches = [watch(health) for _ in range(40)]  # more than health has threads

    def next_statuses():
        watched = [next(replies) for replies in watches]
        checked = health.Check(HealthCheckRequest(service="authz.v1.AuthzService"))
        listed = health.List(HealthListRequest()).statuses["authz.v1.AdminService"]
        return set(map(status, [*watched, checked, listed]))

    with closing(sqlite3.connect(tmp_path / "authz.db")) as intruder:
        assert next_statuses() == {"SERVING"}
        intruder.execute("begin immediate")
        assert next_statuses() == {"NOT_SERVING"}
        intruder.rollback()
        assert next_statuses() == {"SERVING"}


def test_an_unknown_service_is_said_to_be_so(health):
    assert glimpse(health, "other") == "SERVICE_UNKNOWN"
    with pytest.raises(grpc.RpcError) as unknown:
        health.Check(HealthCheckRequest(service="other"))
    assert unknown.value.code() is grpc.StatusCode.NOT_FOUND


def test_watchers_that_come_and_go_do_not_freeze_the_server(health):
    with ThreadPoolExecutor(8) as watchers:
        assert set(watchers.map(lambda _: glimpse(health), range(1000))) == {"SERVING"}


def test_a_stop_tells_each_watcher_and_ends_its_stream(server, health):
    replies = watch(health)
    assert status(next(replies)) == "SERVING"
    assert server.stop() == 0
    assert list(map(status, replies)) == ["NOT_SERVING"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the server's memory from /proc")
def test_watches_of_ever_new_services_are_not_remembered(server, health):
    before = resident_bytes(server.process.pid)
    for number in range(1000):  # 125 MiB of names
        glimpse(health, str(number).ljust(2**17, "x"))
    assert resident_bytes(server.process.pid) - before < 60 * 2**20
