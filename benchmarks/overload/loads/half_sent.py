"""Connections start calls and send nothing more, while another connection's calls are timed."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from grpc_health.v1.health_pb2 import HealthCheckResponse

from benchmarks.markdown import Row
from benchmarks.overload.deployment import CAPABILITY, QUIET, TOKENLESS, Setup, metered
from benchmarks.overload.doors import ALLOWED, CHECK, DOORS, ENVOY_CHECK, GRPC
from benchmarks.overload.figures import milliseconds, row
from benchmarks.speed.contenders.authz_served import SERVICE
from benchmarks.speed.contenders.deployment import KEY_HEADER
from benchmarks.speed.load import flows
from benchmarks.speed.load.connection import OK, Call, Reply
from benchmarks.speed.load.flows import TIMED_OUT, Flow, Target
from benchmarks.speed.load.http1 import JsonRequests
from benchmarks.speed.load.http2 import GrpcCalls, GrpcWatches
from tests.support.programs import port_of
from tests.support.servers import Server

_HEALTH_CHECK, _HEALTH_WATCH = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"
_METHODS = (CHECK, f"/{SERVICE}/Register", ENVOY_CHECK, _HEALTH_CHECK, _HEALTH_WATCH)
_PATHS = ("/v1/check", "/v1/register", f"/v1/forward-auth?capability={CAPABILITY}")
_CALLS_EACH, _CONNECTIONS_EACH = 600, 10  # for each method or path
_HALF_SENT = Call(b"{}", half_sent=True)
_RATE, _DEADLINE_SECONDS = 100, 1
_WARM_UP_SECONDS, _UNLOADED_SECONDS, _HEAD_START_SECONDS = 0.2, 2, 1

Probes = dict[str, tuple[Flow, str]]  # each with the outcome that it should have


def over_grpc(keyed: bool, setup: Setup) -> Iterator[Row]:
    with setup.server() as server:
        port = port_of(server.address)
        stalled = [Target(partial(GrpcCalls, port, m, _key(keyed)), [_HALF_SENT]) for m in _METHODS]
        yield _beside(stalled, _grpc_probes(server), keyed, GRPC.title, setup)


def over_http(keyed: bool, setup: Setup) -> Iterator[Row]:
    with setup.server() as server:
        requests = partial(JsonRequests, port_of(server.url))
        stalled = [Target(partial(requests, path, _key(keyed)), [_HALF_SENT]) for path in _PATHS]
        readyz = Target(partial(requests, "/readyz", {}, "GET"), [Call(b"")])
        check = DOORS["http"].flow(server, metered(QUIET), _DEADLINE_SECONDS, rate=_RATE)
        probes = {
            "metered Check": (check, ALLOWED),
            "`/readyz`": (Flow(readyz, _DEADLINE_SECONDS, rate=_RATE), OK),
        }
        yield _beside(stalled, probes, keyed, "HTTP", setup)


def _key(keyed: bool) -> Mapping[str, str]:
    return KEY_HEADER if keyed else {}


def _grpc_probes(server: Server) -> Probes:
    def status(reply: Reply) -> str:
        if reply.status != OK:
            return reply.status
        status = HealthCheckResponse.FromString(reply.body).status
        return HealthCheckResponse.ServingStatus.Name(status)

    def health(kind: type[GrpcCalls], method: str) -> tuple[Flow, str]:
        connect = partial(kind, port_of(server.address), method, {}, _DEADLINE_SECONDS)
        return Flow(Target(connect, [Call(b"")], status), _DEADLINE_SECONDS, rate=_RATE), "SERVING"

    return {
        "Check": (GRPC.flow(server, TOKENLESS, _DEADLINE_SECONDS, rate=_RATE), ALLOWED),
        "health Check": health(GrpcCalls, _HEALTH_CHECK),
        "health Watch": health(GrpcWatches, _HEALTH_WATCH),
    }


def _beside(stalled: list[Target], probes: Probes, keyed: bool, through: str, setup: Setup) -> Row:
    timed = [flow for flow, _ in probes.values()]
    flows.run(timed, _WARM_UP_SECONDS)
    unloaded = flows.run(timed, _UNLOADED_SECONDS)

    seconds = _HEAD_START_SECONDS + setup.seconds
    pace = {"in_flight": _CALLS_EACH, "most_calls": _CALLS_EACH, "connections": _CONNECTIONS_EACH}
    # The stalled calls outlast every probe, and tell the server no deadline.
    tallies = flows.run(
        [replace(flow, delay=_HEAD_START_SECONDS) for flow in timed]
        + [Flow(target, seconds + _DEADLINE_SECONDS, **pace) for target in stalled],
        seconds,
    )
    loaded, held = tallies[: len(timed)], tallies[len(timed) :]
    ended = sum((tally.outcomes for tally in held), Counter())
    figures = (
        f"{name} **{milliseconds(after.percentile(99, wanted))}** "
        f"({milliseconds(before.percentile(99, wanted))})"
        for (name, (_, wanted)), before, after in zip(probes.items(), unloaded, loaded, strict=True)
    )
    return row(
        f"{ended.total():,} calls {'with' if keyed else 'without'} a key start and send nothing",
        through,
        f"others' p99 (and unloaded): {', '.join(figures)}; {ended[TIMED_OUT]:,} stayed open",
        *loaded,
    )
