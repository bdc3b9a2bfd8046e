"""The baseline: a gRPC handler that does nothing, and receives the same requests as authz."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from benchmarks.speed.contenders import do_nothing_server
from benchmarks.speed.contenders.authz_served import SERVICE, check_calls, decision_in
from benchmarks.speed.contenders.deployment import KEY_HEADER
from benchmarks.speed.load.connection import Call
from benchmarks.speed.load.generator import MULTIPLEXED, Load
from benchmarks.speed.load.http2 import GrpcCalls
from benchmarks.speed.processes import scratch, serving
from benchmarks.speed.rounds import Run
from tests.support.programs import free_port

# This is the fastest of the powers of two up to 128. One thread, or 128, is a quarter slower.
THREADS = 4


@contextmanager
def check(threads: int = THREADS) -> Iterator[Run]:
    port, calls = free_port(), [Call(call.body, [True]) for call in check_calls()]
    # Without -P, the modules in this folder would shadow the packages of the same name.
    command = [sys.executable, "-P", do_nothing_server.__file__, str(port), str(threads)]
    with scratch() as folder, serving(command, folder, port) as pid:
        connect = partial(GrpcCalls, port, f"/{SERVICE}/Check", KEY_HEADER)
        yield Load(connect, MULTIPLEXED, calls, decision_in, pid)
