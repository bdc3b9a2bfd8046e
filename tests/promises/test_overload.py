import threading
from contextlib import closing

import pytest

from tests.support.doors import Connection
from tests.support.embedded import Embedded


@pytest.mark.parametrize(
    "method",
    [
        "/authz.v1.AuthzService/Check",
        "/envoy.service.auth.v3.Authorization/Check",
        "/grpc.health.v1.Health/Check",
    ],
)
def test_a_strangers_unfinished_calls_hold_up_no_check(db, keys, method):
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
