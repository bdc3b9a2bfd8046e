"""Large messages, and the server's peak resident memory."""

from collections.abc import Iterator
from functools import partial

from authz.v1.check_pb2 import BatchCheckRequest
from benchmarks.markdown import Row
from benchmarks.overload.deployment import BUSY, Setup, metered
from benchmarks.overload.doors import GRPC, Door
from benchmarks.overload.figures import milliseconds, outcomes, peak_memory, row
from benchmarks.speed.contenders.authz_served import SERVICE
from benchmarks.speed.contenders.deployment import KEY_HEADER
from benchmarks.speed.load import flows
from benchmarks.speed.load.connection import Call
from benchmarks.speed.load.flows import Flow, Target
from benchmarks.speed.load.http2 import GrpcCalls
from tests.support.programs import port_of

_IN_FLIGHT, _MOST_CALLS, _DEADLINE_SECONDS = 1000, 5000, 5
_ITEMS, _GIANT_DEADLINE_SECONDS = 3_000_000, 30


def large_checks(door: Door, connections: int, setup: Setup) -> Iterator[Row]:
    check = metered(BUSY) | {"content": "weather report. " * (2**20 // 16)}
    pace = {"in_flight": _IN_FLIGHT, "connections": connections, "most_calls": _MOST_CALLS}
    with setup.server() as server:
        (tally,) = flows.run([door.flow(server, check, _DEADLINE_SECONDS, **pace)], setup.seconds)
        yield row(
            f"{_IN_FLIGHT:,} Checks of 1 MiB in flight, on {connections:,} "
            + ("connection" if connections == 1 else "connections"),
            door.title,
            f"peak **{peak_memory(server)}**; {outcomes(tally)}",
            tally,
        )


def giant_batch(setup: Setup) -> Iterator[Row]:
    # Protobuf merges messages that are concatenated.
    body = BatchCheckRequest(checks=[{"capability": "a"}]).SerializeToString() * _ITEMS
    with setup.server() as server:
        port, method = port_of(server.address), f"/{SERVICE}/BatchCheck"
        connect = partial(GrpcCalls, port, method, KEY_HEADER, _GIANT_DEADLINE_SECONDS)
        flow = Flow(
            Target(connect, [Call(body)]), _GIANT_DEADLINE_SECONDS, in_flight=1, most_calls=1
        )
        (tally,) = flows.run([flow], 1)
        ((outcome, (seconds,)),) = tally.latencies.items()
        yield row(
            f"One {len(body) / 10**6:.0f} MB batch of {_ITEMS // 10**6} million items",
            GRPC.title,
            f"{outcome} after **{milliseconds(seconds)}**; peak **{peak_memory(server)}**",
            tally,
        )
