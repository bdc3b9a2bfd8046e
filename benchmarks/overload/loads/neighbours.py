"""One tenant sends expensive calls, and a quiet tenant's latency is measured meanwhile."""

import json
from collections.abc import Iterator
from functools import partial

from authz.v1.check_pb2 import BatchCheckRequest, BatchCheckResponse
from benchmarks.markdown import Row
from benchmarks.overload.deployment import BUSY, QUIET, SPENT, Setup, metered
from benchmarks.overload.doors import ALLOWED, Door, judged_by, real_envoy
from benchmarks.overload.figures import failures, milliseconds, outcomes, row
from benchmarks.speed.contenders.authz_served import SERVICE
from benchmarks.speed.contenders.deployment import KEY_HEADER
from benchmarks.speed.load import flows
from benchmarks.speed.load.connection import Call
from benchmarks.speed.load.flows import Flow, Target
from benchmarks.speed.load.http2 import GrpcCalls
from tests.support.programs import port_of
from tests.support.servers import Server

ESCAPES = json.dumps({"text": "\u4e2d\u6587" * 83_000})  # 1 MB
_CONNECTIONS, _BATCH_SIZE = 8, 1000
# The deadline is long, so that a slow answer shows as its latency rather than as a failure.
_DEADLINE_SECONDS = 3
_QUIET_RATE, _HEAD_START_SECONDS, _UNLOADED_SECONDS = 50, 0.5, 1


def escapes(door: Door, setup: Setup) -> Iterator[Row]:
    with setup.server() as server:
        yield _escapes(BUSY, door, server, setup)


def escapes_through_envoy(tenant: str, setup: Setup) -> Iterator[Row]:
    with setup.server() as server, real_envoy(server) as door:
        yield _escapes(tenant, door, server, setup)


def batches(door: Door, setup: Setup) -> Iterator[Row]:
    """The batches go by gRPC, and the quiet tenant's Checks through `door`."""
    with setup.server() as server:
        method = f"/{SERVICE}/BatchCheck"
        target = Target(
            partial(GrpcCalls, port_of(server.address), method, KEY_HEADER, _DEADLINE_SECONDS),
            [Call(BatchCheckRequest(checks=[metered(BUSY)] * _BATCH_SIZE).SerializeToString())],
            judged_by(lambda body: BatchCheckResponse.FromString(body).results[-1].allowed),
        )
        busy = Flow(target, _DEADLINE_SECONDS, in_flight=_CONNECTIONS)
        load = f"One tenant keeps {_CONNECTIONS} metered batches of {_BATCH_SIZE:,} in flight"
        yield _beside(busy, load, door, server, setup)


def _escapes(tenant: str, door: Door, server: Server, setup: Setup) -> Row:
    check = metered(tenant) | {"content": ESCAPES}
    busy = door.flow(
        server, check, _DEADLINE_SECONDS, in_flight=_CONNECTIONS, connections=_CONNECTIONS
    )
    load = f"One tenant posts 1 MB of JSON escapes on {_CONNECTIONS} connections"
    return _beside(busy, load + (", budget spent" if tenant == SPENT else ""), door, server, setup)


def _beside(busy: Flow, load: str, door: Door, server: Server, setup: Setup) -> Row:
    check = metered(QUIET) | {"content": '{"q": "weather in Lisbon"}'}
    quiet = partial(door.flow, server, check, _DEADLINE_SECONDS, rate=_QUIET_RATE)
    (alone,) = flows.run([quiet()], _UNLOADED_SECONDS)
    theirs, others = flows.run(
        [busy, quiet(delay=_HEAD_START_SECONDS)], _HEAD_START_SECONDS + setup.seconds
    )
    return row(
        load,
        door.title,
        f"another tenant's p99 **{milliseconds(others.percentile(99, ALLOWED))}**, "
        f"p50 {milliseconds(others.percentile(50, ALLOWED))} "
        f"({milliseconds(alone.percentile(50, ALLOWED))} unloaded), {failures(others, ALLOWED)}; "
        f"the busy tenant: {outcomes(theirs)}",
        theirs,
        others,
    )
