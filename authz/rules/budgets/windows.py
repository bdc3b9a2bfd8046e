"""The windows of time that budgets are counted in. Each is a UTC day."""

from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

SECONDS_A_DAY = 86_400


class Day(NamedTuple):
    name: str  # YYYY-MM-DD
    ends_at: datetime


def day_at(moment: float) -> Day:
    return _day(int(moment // SECONDS_A_DAY))


def day_named(name: str) -> Day:
    return _day((date.fromisoformat(name) - date(1970, 1, 1)).days)


@lru_cache(maxsize=8)
def _day(number: int) -> Day:
    start = datetime.fromtimestamp(number * SECONDS_A_DAY, UTC)
    return Day(start.date().isoformat(), start + timedelta(days=1))
