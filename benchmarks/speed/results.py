"""Runs the comparisons and holds their results."""

import sys
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from benchmarks.speed.comparisons import Comparison
from benchmarks.speed.processes import GENERATOR_CORE, on_cores
from benchmarks.speed.rounds import Contender, Sample, Samples, take_turns


class Result(NamedTuple):
    comparison: Comparison
    ours: list[Sample]
    theirs: list[Sample]

    def median_of(self, samples: list[Sample]) -> float:
        return median(map(self.comparison.measure.of, samples))

    def by_round(self) -> list[float]:
        """Compares the contenders within each round, because the machine's speed drifts."""
        measure = self.comparison.measure
        pairs = zip(self.ours, self.theirs, strict=True)
        return [measure.compare(measure.of(ours), measure.of(theirs)) for ours, theirs in pairs]


def run(comparisons: Sequence[Comparison], rounds: int, seconds: float) -> list[Result]:
    """Comparisons with the same authz contender run together, while no other server is running."""
    samples: dict[Contender, Samples] = {}
    for ours in dict.fromkeys(each.ours for each in comparisons):
        together = [each for each in comparisons if each.ours == ours]
        print(together[0].path, file=sys.stderr)
        first, *others = dict.fromkeys(each.theirs for each in together)
        with on_cores(GENERATOR_CORE):
            samples[ours] = take_turns([first, ours, *others], rounds, seconds)
    return [Result(c, samples[c.ours][c.ours], samples[c.ours][c.theirs]) for c in comparisons]
