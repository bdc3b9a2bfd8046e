"""Contenders, and how they take turns."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple

_WARM_UP_SECONDS = 1


class WrongAnswer(Exception):
    """A contender gave the wrong decision, or none. No figure of that run is worth having."""


class Sample(NamedTuple):
    """One run of one contender. What does not apply to it is None."""

    decisions_per_second: float
    p50_seconds: float | None = None
    p99_seconds: float | None = None
    generator_cores: float | None = None
    server_cores: float | None = None
    resident_bytes: int | None = None


# Asks for so many seconds, and every question at least once. Raises WrongAnswer.
Run = Callable[[float], Sample]


class Contender(NamedTuple):
    name: str
    start: Callable[[], AbstractContextManager[Run]]


Samples = dict[Contender, list[Sample]]


def take_turns(contenders: Sequence[Contender], rounds: int, seconds: float) -> Samples:
    """A sample of each contender for each round."""
    with ExitStack() as running:
        runs = {contender: running.enter_context(contender.start()) for contender in contenders}

        def run(contender: Contender, seconds: float) -> Sample:
            try:
                return runs[contender](seconds)
            except WrongAnswer as error:
                raise WrongAnswer(f"{contender.name}: {error}") from None

        # This also shows, before anything is timed, that all agree on every question.
        for contender in contenders:
            run(contender, _WARM_UP_SECONDS)

        samples: Samples = {contender: [] for contender in contenders}
        for number in range(rounds):
            # Back and forth, so that a machine that is slowing down favours nobody.
            for contender in reversed(contenders) if number % 2 else contenders:
                samples[contender].append(run(contender, seconds))
            rates = (f"{c.name} {s[-1].decisions_per_second:,.0f}/s" for c, s in samples.items())
            print(f"  round {number + 1}:", ", ".join(rates), file=sys.stderr)
        return samples
