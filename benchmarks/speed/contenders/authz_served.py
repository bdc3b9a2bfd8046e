"""authz over the network."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from msgspec import json

from authz.v1.check_pb2 import BatchCheckRequest, BatchCheckResponse, CheckRequest, CheckResponse
from benchmarks.speed.contenders.deployment import KEY, KEY_HEADER, METERED, deployed
from benchmarks.speed.load.connection import Call
from benchmarks.speed.load.generator import CONNECTION_PER_CALL, MULTIPLEXED, Load, Shape
from benchmarks.speed.load.http1 import JsonRequests
from benchmarks.speed.load.http2 import GrpcCalls
from benchmarks.speed.load.through_client import through_client
from benchmarks.speed.processes import ALL_CORES, on_cores
from benchmarks.speed.rounds import Run, Sample
from benchmarks.speed.workload import BATCH_SIZE, REQUEST_ID, Question, batches, questions
from tests.support.postgres import Postgres
from tests.support.programs import port_of
from tests.support.servers import Server

SERVICE = "authz.v1.AuthzService"
_CLIENT_TIMEOUT_SECONDS = 5


def check_calls(asked: Sequence[Question], **more: str) -> list[Call]:
    return [
        Call(CheckRequest(**q._asdict(), **more).SerializeToString(), [q.allowed()]) for q in asked
    ]


def decision_in(body: bytes) -> list[bool]:
    return [CheckResponse.FromString(body).allowed]


def decisions_in(body: bytes) -> list[bool]:
    return [result.allowed for result in BatchCheckResponse.FromString(body).results]


def _was_charged(result: CheckResponse) -> bool:
    return result.allowed and bool(result.reservation_id) and not result.replayed


def charge_in(body: bytes) -> list[bool]:
    return [_was_charged(CheckResponse.FromString(body))]


def grpc_load(
    server: Server,
    method: str,
    calls: list[Call],
    decisions_in: Callable[[bytes], list[bool]],
    shape: Shape = MULTIPLEXED,
    timeout: float | None = None,
) -> Run:
    path = f"/{SERVICE}/{method}"
    connect = partial(GrpcCalls, port_of(server.address), path, KEY_HEADER, timeout)
    return Load(connect, shape, calls, decisions_in, server.process.pid)


@contextmanager
def check(
    shape: Shape = MULTIPLEXED, asked: Callable[[], list[Question]] = questions
) -> Iterator[Run]:
    with deployed() as server:
        yield grpc_load(server, "Check", check_calls(asked()), decision_in, shape)


@contextmanager
def check_with_ids() -> Iterator[Run]:
    """Each call has a new request id and a deadline, as our Python client's calls do."""
    calls = check_calls(questions(), request_id=REQUEST_ID)
    with deployed() as server:
        yield grpc_load(server, "Check", calls, decision_in, timeout=_CLIENT_TIMEOUT_SECONDS)


@contextmanager
def client_check() -> Iterator[Run]:
    with (
        deployed() as server,
        through_client(
            sys.executable, "authz_client", [server.address, KEY], server.process.pid
        ) as run,
    ):
        yield run


@contextmanager
def batch_check() -> Iterator[Run]:
    calls = [
        Call(
            BatchCheckRequest(checks=[q._asdict() for q in batch]).SerializeToString(),
            [q.allowed() for q in batch],
        )
        for batch in batches()
    ]
    with deployed() as server:
        yield grpc_load(server, "BatchCheck", calls, decisions_in)


@contextmanager
def http_check() -> Iterator[Run]:
    calls = [Call(json.encode(q._asdict()), [q.allowed()]) for q in questions()]
    with deployed() as server:
        yield Load(
            partial(JsonRequests, port_of(server.url), "/v1/check", KEY_HEADER),
            CONNECTION_PER_CALL,
            calls,
            lambda body: [json.decode(body).get("allowed")],
            server.process.pid,
        )


@contextmanager
def metered_check(db: str | None = None) -> Iterator[Run]:
    calls = [Call(CheckRequest(**METERED).SerializeToString(), [True])]
    with deployed(db) as server:
        yield grpc_load(server, "Check", calls, charge_in)


@contextmanager
def metered_check_on_postgres() -> Iterator[Run]:
    with ExitStack() as running:
        with on_cores(ALL_CORES):
            postgres = running.enter_context(Postgres())
        yield running.enter_context(metered_check(postgres.new_database()))


@contextmanager
def metered_batch_check() -> Iterator[Run]:
    def charges_in(body: bytes) -> list[bool]:
        return [_was_charged(result) for result in BatchCheckResponse.FromString(body).results]

    request = BatchCheckRequest(checks=[METERED] * BATCH_SIZE)
    calls = [Call(request.SerializeToString(), [True] * BATCH_SIZE)]
    with deployed() as server:
        yield grpc_load(server, "BatchCheck", calls, charges_in)


@contextmanager
def unpinned_check(workers: int) -> Iterator[Run]:
    with deployed(workers=workers, cores=ALL_CORES) as server:
        # The kernel balances connections, not calls, so an even load needs many connections.
        load = grpc_load(
            server, "Check", check_calls(questions()), decision_in, CONNECTION_PER_CALL
        )

        def run(seconds: float) -> Sample:
            with on_cores(ALL_CORES):
                return load(seconds)

        yield run
