"""Finds what blocks a tenant, and the commands that would lift each cause."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from itertools import islice
from typing import Any

from authz import Explanation, LimitStatus, Reason, StageOutcome, TokenInfo, TokenState, paginate
from authz.api.operations import Operations
from authz.rules.budgets.counters import TOKEN
from authz.rules.budgets.limits import MEASURES, SLOTS
from authz.rules.tenants.tokens import ISSUED

from .budget_causes import BudgetCauses
from .cause import Cause
from .commands import Command
from .past_requests import asked_in
from .probes import Probe, fits_when_fresh, probe
from .tenants import get_tenant
from .text import formatted

# The other stages judge what one request holds, such as its URL or its broker.
_TENANT_STAGES = ("token", "provider")
_MODEL_OR_PRICE = {Reason.MODEL_NOT_ALLOWED, Reason.PRICE_MISSING}
_ASKED_AGAIN = {*(measure.reason for measure in (*MEASURES, SLOTS)), *_MODEL_OR_PRICE}
# A tenant that was denied for one of these reasons is worth a diagnosis.
SIGNS_OF_A_BLOCK = {
    *_ASKED_AGAIN,
    *(Reason.NO_PROVIDER, Reason.PLAN_UNKNOWN, Reason.POLICY_UNSUPPORTED),
    *(Reason.TENANT_SUSPENDED, Reason.TOKEN_EXPIRED, Reason.TOKEN_REVOKED),
}
_MOST_ASKED_AGAIN = 5  # for each reason


def is_blocked(authority: Operations, name: str) -> bool:
    """Whether the tenant is stopped, and not only one of its calls, users, brokers or tokens."""
    return any(cause.blocks for cause in Diagnosis(authority, name).of_tenant())


class Diagnosis:
    def __init__(self, authority: Operations, name: str) -> None:
        self._authority, self._name = authority, name
        self.tenant = get_tenant(authority, name)
        self._tokens = list(paginate(authority.list_tokens, tenant=name))
        self._active = [each for each in self._tokens if each.state is TokenState.ACTIVE]
        self._holders = _holders_by_scope(self._active)
        self._budgets = BudgetCauses(authority, self.tenant, self._active, self._holders)

    def of_tenant(self, **whose: Any) -> list[Cause]:
        """Every cause, those that block first. `whose` may name a user and a broker."""
        causes = list(self._suspension())
        if not self._holders:
            states = Counter(formatted(each.state) for each in self._tokens)
            has = ", ".join(f"{count} {state}" for state, count in states.items()) or "no tokens"
            message = f"no active token has a scope (the tenant has {has})"
            issue = Command("tokens issue", [self._name], ["--scope", "CAPABILITY"])
            causes.append(Cause(True, message, None, "To issue one:", [issue]))
        statuses = list(paginate(self._authority.limits_status, tenant=self._name, **whose))
        plain, denied = list(self._plain_calls(statuses, whose)), list(self._denied_calls(whose))
        messages = {
            stage.message: None
            for each in plain
            for stage in each.explanation.stages
            if stage.name in _TENANT_STAGES and stage.outcome is StageOutcome.DENIED
            if stage.reason is not Reason.TENANT_SUSPENDED
        }
        causes += [Cause(True, message) for message in messages]
        causes += _model_and_price_causes(denied, statuses)
        causes += self._budgets.of_tenant(statuses, [*plain, *denied], whose)
        return sorted(causes, key=lambda cause: (not cause.blocks, not cause.only_for))

    def of_call(self, explanation: Explanation, asked: dict[str, Any]) -> list[Cause]:
        """What an operator can lift for one call. `asked` has the arguments of its Explain."""
        causes = list(self._suspension())
        if explanation.reason is Reason.SCOPE_MISSING:
            causes += self._missing_scope(asked)
        return causes + self._budgets.of_call(Probe(asked, explanation))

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

    def _plain_calls(self, statuses: list[LimitStatus], whose: dict[str, Any]) -> Iterator[Probe]:
        fullest = {b.subject_id for s in statuses for b in s.budgets if b.subject == TOKEN}
        for scope in self._holders:
            yield from self._by_token({"capability": scope, "no_tool": True, **whose}, fullest)

    def _denied_calls(self, whose: dict[str, Any]) -> Iterator[Probe]:
        """Explains the latest denials again: a budget with room can still deny a large call."""
        for group in paginate(self._authority.list_denials, tenant=self._name):
            if group.reason in _ASKED_AGAIN:
                calls = (asked_in(d) for d in group.latest if d.capability in self._holders)
                theirs = (each for each in calls if whose.items() <= each.items())
                distinct = {repr(each | {"token_id": None}): each for each in theirs}
                for asked in islice(distinct.values(), _MOST_ASKED_AGAIN):
                    yield from self._by_token(asked, {asked.get("token_id", "")})

    def _by_token(self, asked: dict[str, Any], first: Container[str]) -> Iterator[Probe]:
        """Explains the call with one token after another, while `per_token` budgets deny it."""
        for token_id in sorted(self._holders[asked["capability"]], key=lambda t: t not in first):
            yield (call := probe(self._authority, **asked | {"token_id": token_id}))
            own = (each for each in call.shortfalls() if each.budget.subject == TOKEN)
            if not any(fits_when_fresh(each.budget, each.needed) for each in own):
                return


def _holders_by_scope(tokens: Iterable[TokenInfo]) -> dict[str, list[str]]:
    """The ids of the tokens that have each scope, with the scopes in order."""
    holders = defaultdict(list)
    for token in tokens:
        for scope in token.scopes:
            holders[scope].append(token.token_id)
    return dict(sorted(holders.items()))


def _model_and_price_causes(denied: list[Probe], statuses: list[LimitStatus]) -> Iterable[Cause]:
    """Only a real denial reveals a forbidden model or a missing price, since each call differs."""
    served_today = {row.capability for row in statuses if row.requests_used}
    causes = {}
    for call in denied:
        if call.explanation.reason in _MODEL_OR_PRICE:
            only_for = "calls with no cost_usd" if call.scope in served_today else ""
            only_for = f"model {model}" if (model := call.asked.get("model")) else only_for
            message = call.explanation.message
            causes[message] = Cause(not only_for, message, only_for=only_for)
    return causes.values()
