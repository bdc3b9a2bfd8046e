"""Ordinary and unfinished calls, for the tests of serving and overload."""

import threading
from contextlib import contextmanager

from authz.transport.protobuf import RPCS
from authz.v1.check_pb2 import CheckRequest

CHECK = RPCS["check"].path
ENVOY = "/envoy.service.auth.v3.Authorization/Check"
HEALTH = "/grpc.health.v1.Health/Check"


def search(tenant, **fields):
    """The fields of a metered Check by one of the `tenants` fixture's tenants."""
    return {"capability": "search:web", "token": f"brgw_{tenant}", "gateway": tenant, **fields}


def begin_search(connection, tenant, timeout=30, **fields):
    request = CheckRequest(**search(tenant, **fields))
    return connection.method("check").future(request, timeout, connection.metadata)


def charged(authority):
    """The tenant of each usage event, sorted."""
    return sorted(event.tenant for event in authority.list_usage_events())


@contextmanager
def half_sent(connection, path, count):
    """Yields calls that have reached the server, but whose requests have not been sent."""
    release, send = threading.Event(), connection.channel.stream_unary(path)
    calls = [send.future(iter(release.wait, True), 60, connection.metadata) for _ in range(count)]
    try:
        # This call follows them on the same connection, and needs no slot to be refused.
        connection.channel.unary_unary("/no.Such/Method").future(b"", 30).exception()
        yield calls
    finally:
        for call in calls:
            call.cancel()
        release.set()
