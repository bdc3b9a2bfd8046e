"""Limits on requests, units and cost, and whether a call fits within them."""

from collections.abc import Iterable
from typing import NamedTuple, Self, TypeVar

from authz.rules.budgets.windows import Day
from authz.values.decision import Budget, Denial, Reason
from authz.values.fields import Count, Dollars, Minutes
from authz.values.money import to_dollars, to_nanos
from authz.values.records import Record

Amount = TypeVar("Amount", int, float)

# Even an unlimited budget stops here each day, so that no counter can overflow 64 bits.
CEILING = 10**18


def smallest(*amounts: Amount | None) -> Amount | None:
    """The strictest of some limits, where None is no limit."""
    return min((amount for amount in amounts if amount is not None), default=None)


class Limit(Record, kw_only=True):
    """What a token may spend on one capability. None is unlimited, and 0 allows nothing."""

    requests_day: Count | None = None
    units_day: Count | None = None
    cost_usd_day: Dollars | None = None
    max_session_cost_usd: Dollars | None = None
    max_raw_timeout_minutes: Minutes | None = None


class Spend(NamedTuple):
    requests: int = 0
    units: int = 0
    cost_nanos: int = 0

    def plus(self, other: "Spend") -> "Spend":
        return Spend(self[0] + other[0], self[1] + other[1], self[2] + other[2])

    def minus(self, other: "Spend") -> "Spend":
        return Spend(self[0] - other[0], self[1] - other[1], self[2] - other[2])


class Allowance(NamedTuple):
    """A tenant's daily limits on one capability, in the order and units of Spend."""

    requests: int | None = None
    units: int | None = None
    cost_nanos: int | None = None

    @classmethod
    def strictest(cls, limits: Iterable[Limit]) -> Self:
        limits = tuple(limits)
        dollars = smallest(*(limit.cost_usd_day for limit in limits))
        return cls(
            smallest(*(limit.requests_day for limit in limits)),
            smallest(*(limit.units_day for limit in limits)),
            None if dollars is None else to_nanos(dollars),
        )

    def judge(self, used: Spend, estimate: Spend, capability: str, day: Day) -> Denial | None:
        """A call is admitted when no budget is used up and its estimate fits."""
        for index, limit in enumerate(self):
            limit = CEILING if limit is None else limit
            left = limit - used[index]
            if left > 0 and estimate[index] <= left:
                continue
            reason, key, show = _BUDGETS[index]
            cause = (
                f"has {show(left)} left and the call needs {show(estimate[index])}"
                if left > 0
                else "is used up"
            )
            return Denial(
                reason,
                f"{key} of {show(limit)} for {capability} {cause}; "
                f"it resets at {day.ends_at:%Y-%m-%dT%H:%M:%SZ}",
            )
        return None

    def remaining(self, used: Spend, day: Day) -> Budget:
        requests, units, nanos = self
        return Budget(
            day.ends_at,
            None if requests is None else max(requests - used.requests, 0),
            None if units is None else max(units - used.units, 0),
            None if nanos is None else to_dollars(max(nanos - used.cost_nanos, 0)),
        )


def _show_dollars(nanos: int) -> str:
    return f"${to_dollars(nanos):.9f}".rstrip("0").rstrip(".")


_BUDGETS = (
    (Reason.REQUEST_BUDGET_EXHAUSTED, "requests_day", lambda count: f"{count}"),
    (Reason.UNIT_BUDGET_EXHAUSTED, "units_day", lambda count: f"{count}"),
    (Reason.COST_BUDGET_EXHAUSTED, "cost_usd_day", _show_dollars),
)
BUDGET_REASONS = frozenset(reason for reason, _, _ in _BUDGETS)
