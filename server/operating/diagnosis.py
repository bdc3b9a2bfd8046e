"""Finds what blocks a tenant, and the commands that would lift each cause."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from authz import (
    BudgetStatus,
    Explanation,
    InvalidArgument,
    Reason,
    StageOutcome,
    TokenState,
    UsageRow,
    paginate,
)
from authz.api.operations import Operations
from authz.rules.budgets.counters import BROKER, TENANT, TOKEN, USER
from authz.rules.budgets.limits import MEASURES, scopes_of
from authz.rules.tenants.tokens import ISSUED

from .budget_text import (
    NEARLY_FULL,
    amount_text,
    fullness,
    left_text,
    measure_of,
    name_text,
    subject_text,
)
from .commands import Command
from .past_requests import asked_in
from .remedies import TopUp, lasting_change, top_up_by
from .tenants import get_tenant
from .text import formatted
from .token_budgets import TokenBudgets

# The other stages judge what one request holds, such as its URL or its broker.
_TENANT_STAGES = ("token", "provider")
_BUDGET_REASONS = {measure.reason for measure in MEASURES}
_DAY = timedelta(days=1)
_ESTIMATES = {"cost_usd", "units", "units_by_kind"}
_NAMED_BY = {USER: "user", BROKER: "broker_id"}
_MOST_ASKED_AGAIN = 5  # for each reason

_Key = tuple[str, str, str]


class Cause(msgspec.Struct, omit_defaults=True):
    blocks: bool  # whether it stops the tenant, or the user, broker or call that was asked about
    message: str
    budget: BudgetStatus | None = None
    remedy: str = ""
    commands: list[Command] = []
    top_up: TopUp | None = None
    is_suspension: bool = False
    only_for: str = ""  # the one user, broker or token that it stops, such as "user ada"
    too_large: bool = False  # One call was denied for its size, and smaller calls still fit.

    @property
    def label(self) -> str:
        if self.only_for:
            return f"Blocked for {self.only_for}"
        return "Too large" if self.too_large else "Blocked" if self.blocks else "Warning"


class _Probe(NamedTuple):
    asked: dict[str, Any]
    explanation: Explanation


class _Shortfall(NamedTuple):
    budget: BudgetStatus
    needed: float  # by one call
    is_chosen: bool = False  # The caller gave that estimate, so another call may need less.

    @property
    def can_never_fit(self) -> bool:
        return self.is_chosen and self.needed > self.budget.amount


def is_blocked(authority: Operations, name: str) -> bool:
    """Whether the tenant is stopped, and not only one of its calls, users, brokers or tokens."""
    return any(cause.blocks for cause in Diagnosis(authority, name).of_tenant())


class Diagnosis:
    def __init__(self, authority: Operations, name: str) -> None:
        self._authority, self._name = authority, name
        self.tenant = get_tenant(authority, name)
        self._tokens = list(paginate(authority.list_tokens, tenant=name))
        self._active = [each for each in self._tokens if each.state is TokenState.ACTIVE]
        self._usage: dict[tuple[str, str], list[UsageRow]] = {}

    def of_tenant(self, **whose: Any) -> list[Cause]:
        """Every cause, those that block first. `whose` may name a user and a broker."""
        causes = list(self._suspension())
        if not self._scopes:
            states = Counter(formatted(each.state) for each in self._tokens)
            has = ", ".join(f"{count} {state}" for state, count in states.items()) or "no tokens"
            message = f"no active token has a scope (the tenant has {has})"
            issue = Command("tokens issue", [self._name], ["--scope", "CAPABILITY"])
            causes.append(Cause(True, message, None, "To issue one:", [issue]))
        probes = [
            self._probe({"capability": scope, "no_tool": True, **whose}) for scope in self._scopes
        ]
        messages = {
            stage.message: None
            for probe in probes
            for stage in probe.explanation.stages
            if stage.name in _TENANT_STAGES and stage.outcome is StageOutcome.DENIED
            if stage.reason is not Reason.TENANT_SUSPENDED
        }
        causes += [Cause(True, message) for message in messages]

        causes += self._budget_causes([*probes, *self._recently_denied(whose)], whose)
        return sorted(causes, key=lambda cause: (not cause.blocks, not cause.only_for))

    def of_call(self, explanation: Explanation, asked: dict[str, Any]) -> list[Cause]:
        """What an operator can lift for one call. `asked` has the arguments of its Explain."""
        causes = list(self._suspension())
        if explanation.reason is Reason.SCOPE_MISSING:
            causes += self._missing_scope(asked)
        short = list(_shortfalls(_Probe(asked, explanation)))
        if never := [each for each in short if each.can_never_fit and each.budget.amount]:
            return causes + [_oversized(each) for each in never]
        return causes + [
            self._budget_cause(
                each.budget, blocks=True, needed=0 if each.can_never_fit else each.needed
            )
            for each in short
        ]

    @cached_property
    def _scopes(self) -> list[str]:
        return sorted({scope for token in self._active for scope in token.scopes})

    def _suspension(self) -> Iterator[Cause]:
        if self.tenant.suspended:
            command = Command("tenants update", [self._name], ["--resume"])
            message = "the tenant is suspended"
            yield Cause(True, message, None, "To resume it:", [command], is_suspension=True)

    def _missing_scope(self, asked: dict[str, Any]) -> Iterator[Cause]:
        scope = asked["capability"]
        if "," in scope or ";" in scope:  # The tenant chose it, and --add-scope cannot take it.
            return
        for token in self._active:
            if token.token_id == asked.get("token_id") and scope not in token.scopes:
                cause = Cause(True, f"the token lacks the scope {scope}")
                cause.remedy = "If it should have that scope, add it in the tokens file."
                if token.source == ISSUED:
                    cause.remedy = "If it should have that scope:"
                    cause.commands = [
                        Command("tokens update", [token.token_id], ["--add-scope", scope])
                    ]
                yield cause

    def _probe(self, asked: dict[str, Any]) -> _Probe:
        asked = asked | {"partial": True}
        try:
            explanation = self._authority.explain(tenant=self._name, **asked)
        except InvalidArgument:  # Its model, or a kind of its units, no longer has a price.
            free: dict[str, Any] = asked | {"cost_usd": 0}
            explanation = self._authority.explain(tenant=self._name, **free)
        return _Probe(asked, explanation)

    def _recently_denied(self, whose: dict[str, Any]) -> Iterator[_Probe]:
        """Explains the latest denials again: a budget with room can still deny a large call."""
        for group in paginate(self._authority.list_denials, tenant=self._name):
            if group.reason in _BUDGET_REASONS:
                calls = (asked_in(each) for each in group.latest if each.capability in self._scopes)
                theirs = (each for each in calls if whose.items() <= each.items())
                distinct = {repr(each): each for each in theirs}
                for asked in islice(distinct.values(), _MOST_ASKED_AGAIN):
                    asked.pop("token_id", None)
                    yield self._probe(asked)

    def _budget_causes(self, probes: list[_Probe], whose: dict[str, Any]) -> Iterator[Cause]:
        observed = {
            asked["capability"]
            for asked, explanation in probes
            if any(stage.observed and stage.name == "budget" for stage in explanation.stages)
        }
        statuses = list(paginate(self._authority.limits_status, tenant=self._name, **whose))
        statuses = [status for status in statuses if status.capability in self._scopes]
        enforced = {
            budget_key(b) for s in statuses if s.capability not in observed for b in s.budgets
        }
        budgets = {budget_key(b): b for s in statuses for b in s.budgets}
        counts_tokens = any(each.subject == TOKEN and each.used for each in budgets.values())
        tokens = TokenBudgets(self._authority, self._active if counts_tokens else ())
        budgets |= (of_tokens := {budget_key(each): each for each in tokens.fullest_last()})
        short = [_Shortfall(budget, 0) for budget in budgets.values() if not budget.remaining]
        short += [
            each._replace(budget=of_tokens.get(budget_key(each.budget), each.budget))
            for probe in probes
            for each in _shortfalls(probe)
        ]
        # Of the users or brokers that one limit denies, lifting the worst case lifts them all.
        short.sort(key=lambda each: each.budget.used + each.needed)
        worst = {budget_key(each.budget): each for each in short if not each.can_never_fit}
        oversized = {budget_key(each.budget): each for each in short if each.can_never_fit}

        def is_spent(budget: BudgetStatus) -> bool:
            found = worst.get(key := budget_key(budget))
            return bool(found and key in enforced and self._stops(found._replace(budget=budget)))

        stopping_every_token = set(map(budget_key, tokens.stopping_a_scope(is_spent)))
        for key, budget in budgets.items():
            if key in oversized and key in enforced and budget.amount:
                yield _oversized(oversized[key])
            if found := worst.get(key):
                cause = self._shortfall_cause(found, whose, is_enforced=key in enforced)
                if cause.only_for and key in stopping_every_token:
                    cause.blocks, cause.only_for = True, ""
                    cause.message += "; no other token can take its calls"
                yield cause
            elif budget.remaining < (average := self._average_call(budget)):
                cause = self._budget_cause(budget, blocks=False)
                cause.message += f"; an average call takes {amount_text(budget.limit, average)}"
                yield cause
            elif fullness(budget) >= NEARLY_FULL:
                yield self._budget_cause(budget, blocks=False)

    def _shortfall_cause(
        self, short: _Shortfall, whose: dict[str, Any], *, is_enforced: bool
    ) -> Cause:
        budget = short.budget
        cause = self._budget_cause(budget, blocks=True, needed=short.needed)
        if not is_enforced:
            cause.blocks, cause.only_for = False, ""
            cause.message += ", but is only observed"
        elif not self._stops(short):
            cause.blocks, cause.only_for, cause.too_large = False, "", True
            cause.message += "; an average call still fits"
        elif cause.only_for:
            cause.blocks = _NAMED_BY.get(budget.subject) in whose
        return cause

    def _stops(self, short: _Shortfall) -> bool:
        """Whether the budget has no room for the call, nor for an average one in its place."""
        left = short.budget.remaining
        if short.is_chosen and 0 < self._average_call(short.budget) <= left:
            return False
        return not left or left < short.needed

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
        if blocks and budget.subject != TENANT and budget.amount:  # A limit of 0 stops them all.
            cause.only_for = subject_text(budget)
        if can_be_topped_up(budget):
            cause.top_up = top_up_by(self._name, budget, more)
            cause.remedy, cause.commands = "To raise it until it resets:", [cause.top_up.command]
        else:
            cause.remedy, cause.commands = lasting_change(
                self.tenant, self._active, budget, budget.amount + more
            )
        if budget.held and not budget.window_seconds:
            release = Command("limits release", [self._name, budget.capability], []).line()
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
                    tenant=self._name,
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


def _oversized(short: _Shortfall) -> Cause:
    """It offers no top-up: such a call is usually a mistake, and a top-up cannot be taken back."""
    budget = short.budget
    call, whole = (amount_text(budget.limit, each) for each in (short.needed, budget.amount))
    message = f"a call of {call} is too large for {name_text(budget)}, which is {whole} in all"
    remedy = "Make the call smaller, or correct its estimate. If it is right, raise the limit."
    return Cause(False, message, budget, remedy, too_large=True)


def _shortfalls(probe: _Probe) -> Iterator[_Shortfall]:
    """Every budget that the call does not fit."""
    asked, explanation = probe
    is_chosen = any(asked.get(name) for name in _ESTIMATES)
    estimate = {"units": explanation.estimated_units, "cost_usd": explanation.estimated_cost_usd}
    for budget in explanation.budgets if explanation.limited_by else ():
        needed = estimate.get(measure_of(budget), 0)
        if not budget.remaining or budget.remaining < needed:
            yield _Shortfall(budget, needed, is_chosen)
