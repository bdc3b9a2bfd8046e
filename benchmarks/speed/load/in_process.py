"""Load for libraries: plain calls, with every answer checked."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import starmap
from time import perf_counter

from benchmarks.speed.load.generator import IN_FLIGHT
from benchmarks.speed.rounds import Run, Sample, WrongAnswer
from benchmarks.speed.workload import Question, questions


def asking(check: Callable[[str, str, str], bool], answer_to: Callable[[Question], bool]) -> Run:
    """One thread asks all the questions, over and over."""
    asked = [tuple(question) for question in questions()]
    expected = [answer_to(question) for question in questions()]

    def run(seconds: float) -> Sample:
        began, decisions = perf_counter(), 0
        while (elapsed := perf_counter() - began) < seconds:
            if (answers := list(starmap(check, asked))) != expected:
                wrong = (q for q, a, e in zip(asked, answers, expected, strict=True) if a != e)
                raise WrongAnswer(f"wrong about {next(wrong)}")
            decisions += len(asked)
        return Sample(decisions / elapsed)

    return run


def charging(charge: Callable[[], bool]) -> Run:
    """Many threads spend a budget that is large enough for all of them."""

    def spend(until: float) -> int:
        admitted = 0
        while perf_counter() < until:
            if not charge():
                raise WrongAnswer("refused a call that was within its budget")
            admitted += 1
        return admitted

    def run(seconds: float) -> Sample:
        began = perf_counter()
        with ThreadPoolExecutor(IN_FLIGHT) as pool:
            admitted = sum(pool.map(spend, [began + seconds] * IN_FLIGHT))
        return Sample(admitted / (perf_counter() - began))

    return run
