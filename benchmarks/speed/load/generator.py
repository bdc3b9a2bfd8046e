"""Keeps a fixed number of calls in flight, and checks every reply."""

import select
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import quantiles
from time import perf_counter, thread_time
from typing import NamedTuple

from benchmarks.speed.load.connection import TIMEOUT_SECONDS, Call, Connection
from benchmarks.speed.rounds import Sample, WrongAnswer
from tests.support.resources import cpu_seconds, resident_bytes

IN_FLIGHT = 64


class Shape(NamedTuple):
    connections: int
    calls_on_each: int


ONE_CALL = Shape(1, 1)
MULTIPLEXED = Shape(1, IN_FLIGHT)  # like one gRPC channel; fastest for both grpcio and Cerbos
CONNECTION_PER_CALL = Shape(IN_FLIGHT, 1)


@dataclass(frozen=True)
class Load:
    connect: Callable[[], Connection]
    shape: Shape
    calls: Sequence[Call]
    decisions_in: Callable[[bytes], list[bool]]
    server_pid: int

    def __call__(self, seconds: float) -> Sample:
        # Each run opens new connections, because authz closes old ones.
        with ExitStack() as opened:
            poller, connections = opened.enter_context(select.epoll()), {}
            for _ in range(self.shape.connections):
                connection = self.connect()
                poller.register(opened.enter_context(connection.socket), select.EPOLLIN)
                connections[connection.socket.fileno()] = connection

            server_began = cpu_seconds(self.server_pid)
            began, generator_began = perf_counter(), thread_time()
            decisions, latencies = self._drive(poller, connections, until=began + seconds)
            elapsed, generator_seconds = perf_counter() - began, thread_time() - generator_began

        percentiles = quantiles(latencies, n=100, method="inclusive")
        return Sample(
            decisions / elapsed,
            p50_seconds=percentiles[49],
            p99_seconds=percentiles[98],
            generator_cores=generator_seconds / elapsed,
            server_cores=(cpu_seconds(self.server_pid) - server_began) / elapsed,
            resident_bytes=resident_bytes(self.server_pid),
        )

    def _drive(
        self, poller: select.epoll, connections: dict[int, Connection], until: float
    ) -> tuple[int, list[float]]:
        """Returns once every call is answered, so that no work is done and left uncounted."""
        upcoming, sent, decisions = cycle(self.calls), 0, 0
        latencies: list[float] = []
        for connection in connections.values():
            connection.send(list(islice(upcoming, self.shape.calls_on_each)))
            sent += self.shape.calls_on_each

        while len(latencies) < sent:
            if not (ready := poller.poll(TIMEOUT_SECONDS)):
                raise WrongAnswer(f"no reply for {TIMEOUT_SECONDS} s")
            for descriptor, _ in ready:
                connection = connections[descriptor]
                replies, now = list(connection.receive()), perf_counter()
                for call, sent_at, body in replies:
                    if self.decisions_in(body) != call.expected:
                        raise WrongAnswer(f"{call.body!r} needs {call.expected}, and got {body!r}")
                    decisions += len(call.expected)
                    latencies.append(now - sent_at)
                more = len(replies) if now < until or sent < len(self.calls) else 0
                connection.send(list(islice(upcoming, more)))
                sent += more
        return decisions, latencies
