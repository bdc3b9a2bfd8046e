"""Load from one of the programs in `clients/`, which shares the generator's core."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter

from benchmarks.speed.load.generator import IN_FLIGHT
from benchmarks.speed.rounds import Run, Sample, WrongAnswer
from benchmarks.speed.workload import questions
from tests.support.programs import ROOT
from tests.support.resources import cpu_seconds


@contextmanager
def through_client(
    python: str | Path, program: str, arguments: Sequence[str], server_pid: int
) -> Iterator[Run]:
    command = [python, "-m", f"benchmarks.speed.clients.{program}", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as client:
        expected = [question.allowed() for question in questions()]
        job = {"questions": questions(), "expected": expected, "in_flight": IN_FLIGHT}
        print(json.dumps(job), file=client.stdin, flush=True)

        def run(seconds: float) -> Sample:
            began = perf_counter()
            client_began, server_began = cpu_seconds(client.pid), cpu_seconds(server_pid)
            print(seconds, file=client.stdin, flush=True)
            if not (rate := client.stdout.readline()):
                raise WrongAnswer("its client failed; the error is above")
            elapsed = perf_counter() - began
            return Sample(
                float(rate),
                generator_cores=(cpu_seconds(client.pid) - client_began) / elapsed,
                server_cores=(cpu_seconds(server_pid) - server_began) / elapsed,
            )

        try:
            yield run
        finally:
            client.kill()
