"""Says which of a tenant's budgets deny calls, whom they stop, and how to raise them."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from authz import BudgetStatus, LimitStatus, TenantInfo, TokenInfo, UsageRow, paginate
from authz.api.operations import Operations
from authz.rules.budgets.counters import BROKER, TENANT, TOKEN, USER
from authz.rules.budgets.limits import scopes_of
from authz.rules.guards import tools

from .budget_text import (
    NEARLY_FULL,
    amount_text,
    fullness,
    left_text,
    measure_of,
    name_text,
    subject_text,
)
from .cause import Cause
from .commands import Command
from .probes import Probe, Shortfall, fits_when_fresh, has_room
from .remedies import lasting_change, top_up_by

_DAY = timedelta(days=1)
_NAMED_BY = {USER: "user", BROKER: "broker_id"}

_Key = tuple[str, str, str]


class BudgetCauses:
    def __init__(
        self,
        authority: Operations,
        tenant: TenantInfo,
        active: list[TokenInfo],
        holders: dict[str, list[str]],
    ) -> None:
        """`holders` has the ids of the active tokens that have each scope."""
        self._authority, self._tenant, self._active = authority, tenant, active
        self._holders = holders
        self._usage: dict[tuple[str, str], list[UsageRow]] = {}

    def of_call(self, call: Probe) -> list[Cause]:
        short = list(call.shortfalls())
        if never := [each for each in short if each.can_never_fit and each.budget.amount]:
            return [_oversized(each) for each in never]
        return [
            self._budget_cause(
                each.budget, blocks=True, needed=0 if each.can_never_fit else each.needed
            )
            for each in short
        ]

    def of_tenant(
        self, statuses: list[LimitStatus], probes: list[Probe], whose: dict[str, Any]
    ) -> Iterator[Cause]:
        """At most one shortfall or warning for each limit, and any call too large for it."""
        in_use = list(self._budgets_in_use(statuses))
        short = [each for call in probes for each in call.shortfalls()] + [
            Shortfall(budget, scope)
            for scope, budget in in_use
            # The fullest token may lack this scope, so tokens are judged by the probes instead.
            if not budget.remaining and (budget.subject != TOKEN or _is_of_tool(budget, scope))
        ]
        observed = {call.scope for call in probes if call.has_observed_budget}
        stopped = self._stopped_for_every_token(short)
        # Of the users or brokers that one limit denies, lifting the worst case lifts them all.
        short.sort(key=lambda each: each.budget.used + each.needed)
        short.sort(key=lambda each: (each.scope not in observed, each.scope in stopped))
        worst = {budget_key(each.budget): each for each in short if not each.can_never_fit}
        oversized = {
            budget_key(each.budget): each
            for each in short
            if each.can_never_fit and each.budget.amount and each.scope not in observed
        }
        for key, budget in {budget_key(each): each for _, each in in_use}.items():
            if key in oversized:
                yield _oversized(oversized[key])
            if not (found := worst.get(key)):
                yield from self._warning(budget)
            elif found.scope in observed:
                cause = self._budget_cause(found.budget, blocks=True, needed=found.needed)
                cause.blocks, cause.only_for = False, ""
                cause.message += ", but is only observed"
                yield cause
            else:
                yield self._shortfall_cause(found, whose, is_every_token=found.scope in stopped)

    def _budgets_in_use(self, statuses: list[LimitStatus]) -> Iterator[tuple[str, BudgetStatus]]:
        """Pairs each scope of an active token with every budget that its calls are charged to."""
        services = [scope for scope in self._holders if scope.startswith(tools.PREFIX)]
        for row in statuses:
            if row.capability in self._holders:
                yield from ((row.capability, each) for each in row.budgets)
                continue
            for service in services:  # A tool can have a limit without having a scope.
                own = (each for each in row.budgets if each.capability == row.capability)
                yield from ((service, each) for each in own if _is_of_tool(each, service))

    def _stopped_for_every_token(self, short: list[Shortfall]) -> set[str]:
        """The scopes for which each token has run out of one or another of its own budgets."""
        spent: dict[str, set[str]] = defaultdict(set)
        for each in short:
            is_own = each.budget.subject == TOKEN and not _is_of_tool(each.budget, each.scope)
            if is_own and not each.can_never_fit and self._stops(each):
                spent[each.scope].add(each.budget.subject_id)
        return {scope for scope, ids in spent.items() if ids.issuperset(self._holders[scope])}

    def _warning(self, budget: BudgetStatus) -> Iterator[Cause]:
        if budget.remaining < (average := self._average_call(budget)):
            cause = self._budget_cause(budget, blocks=False)
            cause.message += f"; an average call takes {amount_text(budget.limit, average)}"
            yield cause
        elif fullness(budget) >= NEARLY_FULL:
            yield self._budget_cause(budget, blocks=False)

    def _shortfall_cause(
        self, short: Shortfall, whose: dict[str, Any], *, is_every_token: bool
    ) -> Cause:
        budget = short.budget
        cause = self._budget_cause(budget, blocks=True, needed=short.needed)
        if not self._stops(short):
            cause.blocks, cause.only_for, cause.too_large = False, "", True
            cause.message += "; an average call still fits"
        elif _is_of_tool(budget, short.scope) and budget.capability not in self._holders:
            cause.blocks, cause.only_for = False, cause.only_for or budget.capability
        elif cause.only_for and budget.subject == TOKEN and is_every_token:
            cause.only_for = ""
            cause.message += f"; no other token has room for {short.scope}"
        elif cause.only_for:
            cause.blocks = _NAMED_BY.get(budget.subject) in whose
        return cause

    def _stops(self, short: Shortfall) -> bool:
        """A call that chose its own size stops nobody, as long as an average call still fits."""
        average = self._average_call(short.budget) if short.is_chosen else 0
        return not (average and has_room(short.budget, average))

    def _budget_cause(self, budget: BudgetStatus, *, blocks: bool, needed: float = 0) -> Cause:
        left = left_text(budget)
        if not budget.amount:
            state = "is 0, which allows nothing"
        elif not budget.remaining:
            state = "is used up" if budget.window_seconds else "has no free slot"
        elif blocks:
            call = amount_text(budget.limit, needed)
            state = f"has only {left} left, too little for a call of {call}"
        else:
            state = f"is nearly used up, with {left} left"
        # A report may free held units or dollars, but it seldom frees a request.
        if (
            budget.window_seconds
            and budget.held > budget.settled
            and measure_of(budget) != "requests"
        ):
            state += "; most of its use is only held, by calls that are not yet reported"

        more = max(budget.used - budget.amount, 0) + max(self._room(budget), needed)
        cause = Cause(blocks, f"{name_text(budget)} {state}", budget)
        if blocks and budget.subject != TENANT and fits_when_fresh(budget, needed):
            cause.only_for = subject_text(budget)
        if can_be_topped_up(budget):
            cause.top_up = top_up_by(self._tenant.tenant, budget, more)
            cause.remedy, cause.commands = "To raise it until it resets:", [cause.top_up.command]
        else:
            cause.remedy, cause.commands = lasting_change(
                self._tenant, self._active, budget, budget.amount + more
            )
        if budget.held and not budget.window_seconds:
            release = Command("limits release", [self._tenant.tenant, budget.capability], []).line()
            cause.message += f"; if its calls have died, `{release}` frees the slots"
        return cause

    def _room(self, budget: BudgetStatus) -> float:
        """How much to add: the limit's amount, but for a month at most its busiest day's use."""
        limit = budget.amount - budget.topped_up or 1
        if budget.window_seconds <= _DAY.total_seconds():
            return limit
        by_day: dict[str | None, float] = {}
        for row in self._rows(budget):
            by_day[row.day] = by_day.get(row.day, 0) + getattr(row, measure_of(budget))
        return min(max(by_day.values(), default=0) or limit, limit)

    def _average_call(self, budget: BudgetStatus) -> float:
        if measure_of(budget) not in ("units", "cost_usd") or not budget.used:
            return 0
        rows = self._rows(budget)
        spent: float = sum(getattr(row, measure_of(budget)) for row in rows)
        return round(spent / (sum(row.requests for row in rows) or 1), 9)

    def _rows(self, budget: BudgetStatus) -> list[UsageRow]:
        """The tenant's use of the budget's scope, on each day that its window touches."""
        first, last = (
            (budget.resets_at - timedelta(seconds=back)).date().isoformat()
            for back in (budget.window_seconds, 1)
        )
        if (first, last) not in self._usage:
            self._usage[first, last] = list(
                paginate(
                    self._authority.usage_summary,
                    tenant=self._tenant.tenant,
                    start_day=first,
                    end_day=last,
                    group_by=["capability", "day"],
                )
            )
        rows = self._usage[first, last]
        return [row for row in rows if budget.capability in scopes_of(row.capability or "")]


def can_be_topped_up(budget: BudgetStatus) -> bool:
    return budget.subject == TENANT and bool(budget.window_seconds)


def budget_key(budget: BudgetStatus) -> _Key:
    return budget.subject, budget.capability, budget.limit


def _oversized(short: Shortfall) -> Cause:
    """It offers no top-up: such a call is usually a mistake, and a top-up cannot be taken back."""
    budget = short.budget
    call, whole = (amount_text(budget.limit, each) for each in (short.needed, budget.amount))
    message = f"a call of {call} is too large for {name_text(budget)}, which is {whole} in all"
    remedy = "Make the call smaller, or correct its estimate. If it is right, raise the limit."
    return Cause(False, message, budget, remedy, too_large=True)


def _is_of_tool(budget: BudgetStatus, scope: str) -> bool:
    """Whether the budget counts only some tools of the MCP service that `scope` names."""
    return scope.startswith(tools.PREFIX) and budget.capability.startswith(f"{scope}:")
