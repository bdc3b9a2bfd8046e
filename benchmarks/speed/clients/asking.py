"""The loop that both programs run. It imports only the standard library.

The first line of input is a job, as JSON. Each later line is a number of seconds to ask for, and
is answered with a line that gives the decisions a second.
"""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from itertools import count
from time import perf_counter

Check = Callable[[str, str, str], Awaitable[bool]]  # broker, role and capability


async def answer_orders(check: Check) -> None:
    job = json.loads(sys.stdin.readline())
    for seconds in sys.stdin:
        print(await _rate(check, float(seconds), **job), flush=True)


async def _rate(
    check: Check, seconds: float, questions: list[list[str]], expected: list[bool], in_flight: int
) -> float:
    began, numbers = perf_counter(), count()

    async def ask() -> int:
        decisions = 0
        while (number := next(numbers)) < len(questions) or perf_counter() < began + seconds:
            number %= len(questions)
            if await check(*questions[number]) != expected[number]:
                raise RuntimeError(f"wrong about {questions[number]}")
            decisions += 1
        return decisions

    return sum(await asyncio.gather(*(ask() for _ in range(in_flight)))) / (perf_counter() - began)
