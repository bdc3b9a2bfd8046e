"""Asks Explain about a tenant's call, and finds the budgets that the call does not fit."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from authz import BudgetStatus, Explanation, InvalidArgument
from authz.api.operations import Operations
from authz.rules.budgets.counters import TOKEN

from .budget_text import measure_of

_ESTIMATES = ("cost_usd", "units", "units_by_kind")


class Shortfall(NamedTuple):
    """A budget that has no room for a call."""

    budget: BudgetStatus
    scope: str  # the call's capability
    needed: float = 0
    is_chosen: bool = False  # The caller gave that estimate, so another call may need less.

    @property
    def can_never_fit(self) -> bool:
        return self.is_chosen and self.needed > self.budget.amount


class Probe(NamedTuple):
    asked: dict[str, Any]
    explanation: Explanation

    @property
    def scope(self) -> str:
        return str(self.asked["capability"])

    @property
    def has_observed_budget(self) -> bool:
        return any(stage.observed and stage.name == "budget" for stage in self.explanation.stages)

    def needs_of(self, budget: BudgetStatus) -> float:
        explained = self.explanation
        estimate = {"units": explained.estimated_units, "cost_usd": explained.estimated_cost_usd}
        return estimate.get(measure_of(budget), 0)

    def shortfalls(self) -> Iterator[Shortfall]:
        is_chosen = any(self.asked.get(name) for name in _ESTIMATES)
        for budget in self.explanation.budgets if self.explanation.limited_by else ():
            if not has_room(budget, needed := self.needs_of(budget)):
                yield Shortfall(self._named(budget), self.scope, needed, is_chosen)

    def _named(self, budget: BudgetStatus) -> BudgetStatus:
        """A rotated token's budgets bear its predecessor's id, but the operator needs its own."""
        token_id = self.asked.get("token_id")
        return (
            replace(budget, subject_id=token_id) if token_id and budget.subject == TOKEN else budget
        )


def probe(authority: Operations, **asked: Any) -> Probe:
    """`asked` has the arguments of Explain, with a `token_id` or a `tenant`."""
    asked |= {"partial": True}
    try:
        return Probe(asked, authority.explain(**asked))
    except InvalidArgument:  # Its model, or a kind of its units, no longer has a price.
        free: dict[str, Any] = asked | {"cost_usd": 0}
        return Probe(asked, authority.explain(**free))


def has_room(budget: BudgetStatus, needed: float) -> bool:
    return budget.remaining > 0 and budget.remaining >= needed


def fits_when_fresh(budget: BudgetStatus, needed: float) -> bool:
    """Whether an unused budget has room. If it has none, the limit stops every caller alike."""
    return budget.amount > 0 and budget.amount >= needed
