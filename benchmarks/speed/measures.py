"""Which figure of a sample is compared, and how it is formatted."""

from collections.abc import Callable
from operator import attrgetter, sub, truediv
from typing import NamedTuple

from benchmarks.speed.rounds import Sample


def _ratio(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{value:.1f}"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.2f} ms"


class Measure(NamedTuple):
    of: Callable[[Sample], float]
    show: Callable[[float], str]
    compare: Callable[[float, float], float] = truediv
    show_compared: Callable[[float], str] = _ratio


RATE = Measure(attrgetter("decisions_per_second"), "{:,.0f}/s".format)
MEMORY = Measure(attrgetter("resident_bytes"), lambda size: f"{size / 2**20:.0f} MiB")
P99 = Measure(attrgetter("p99_seconds"), _milliseconds)
GAINED_P99 = P99._replace(compare=sub, show_compared=lambda seconds: f"{seconds * 1000:+.2f} ms")
GAINED_P50 = GAINED_P99._replace(of=attrgetter("p50_seconds"))
