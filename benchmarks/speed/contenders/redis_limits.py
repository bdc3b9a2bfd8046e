"""A plain durable counter: `limits` on a Redis that syncs before it answers."""

from collections.abc import Iterator
from contextlib import contextmanager

from limits import RateLimitItemPerDay
from limits.storage import RedisStorage
from limits.strategies import FixedWindowRateLimiter

from benchmarks.speed import PEERS
from benchmarks.speed.load.in_process import charging
from benchmarks.speed.processes import scratch, serving
from benchmarks.speed.rounds import Run
from tests.support.programs import free_port

PROGRAM = PEERS / "conda/bin/redis-server"


@contextmanager
def hit() -> Iterator[Run]:
    port, limit = free_port(), RateLimitItemPerDay(10**12)
    command = [
        *(PROGRAM, "--bind", "127.0.0.1", "--port", str(port)),
        *("--appendonly", "yes", "--appendfsync", "always", "--save", ""),
    ]
    with scratch() as folder, serving(command, folder, port):
        limiter = FixedWindowRateLimiter(RedisStorage(f"redis://127.0.0.1:{port}"))
        yield charging(lambda: limiter.hit(limit, "acme", "search:web"))
