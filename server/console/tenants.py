"""The list of tenants, one tenant, and what an admin can do to it."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Annotated, NamedTuple

from authz import BudgetStatus, InvalidArgument, NotFound, TenantInfo, TokenInfo, paginate
from authz.rules.readiness import OPEN
from authz.rules.tenants.settings import MAPS, LimitKey, LimitMaps
from authz.values.fields import MAX_LIST, whole_number_up_to
from authz.values.validation import read

from ..operating.blocked_tenants import blocked_among
from ..operating.budget_causes import budget_key, can_be_topped_up
from ..operating.budget_text import fullness
from ..operating.diagnosis import Diagnosis
from ..operating.mistyping import lookalike_of_new_tenant, require_separate_scopes
from ..operating.remedies import require_open_window
from ..operating.tenants import get_tenant
from . import usage
from .actions import Action, Shown
from .visit import ACTOR, Visit, link

_Days = Annotated[int, whole_number_up_to(36_500, least=1)]
_PAGE_SIZE = 50
_VIEWS = {"all": "By name", "blocked-first": "Blocked first", "blocked": "Only blocked"}


class _Circuit(NamedTuple):
    capability: str
    provider: str
    state: str
    until: datetime | None = None


def listing(visit: Visit) -> Shown:
    authority, search, page = visit.authority, visit.get("search").strip(), visit.get("page")
    if (view := visit.choice("view", _VIEWS)) == "all":
        found = authority.list_tenants(search=search, page_size=_PAGE_SIZE, page_token=page)
        blocked = {each.tenant for each in _blocked(visit, found.items)}
        rows, following = [(each, each.tenant in blocked) for each in found], found.next_page_token
    else:
        everyone = list(paginate(authority.list_tenants, search=search, page_size=MAX_LIST))
        ordered = _blocked_first(visit, everyone, page, with_others=view == "blocked-first")
        rows = list(islice(ordered, _PAGE_SIZE + 1))
        following = _place(*rows.pop()) if len(rows) > _PAGE_SIZE else ""
    return Shown("tenants", {"rows": rows, "next_page": following, "view": view, "views": _VIEWS})


def _blocked(visit: Visit, tenants: Sequence[TenantInfo]) -> Iterator[TenantInfo]:
    return blocked_among(visit.authority, visit.dispatcher.readiness(), tenants)


def _place(tenant: TenantInfo, is_blocked: bool) -> str:
    """A row's sort key, which also serves as the token of the page that starts with that row."""
    return ("0" if is_blocked else "1") + tenant.tenant


def _blocked_first(
    visit: Visit, tenants: list[TenantInfo], start: str, *, with_others: bool
) -> Iterator[tuple[TenantInfo, bool]]:
    remaining = [each for each in tenants if _place(each, True) >= start]
    yield from ((each, True) for each in _blocked(visit, remaining))
    others = [each for each in tenants if with_others and _place(each, False) >= start]
    for first in range(0, len(others), _PAGE_SIZE):
        batch = others[first : first + _PAGE_SIZE]
        blocked = {each.tenant for each in _blocked(visit, batch)}
        yield from ((each, False) for each in batch if each.tenant not in blocked)


def tenant(visit: Visit) -> Shown:
    authority, name = visit.authority, visit.name("tenant")
    diagnosis = Diagnosis(authority, name)
    groups = authority.list_denials(tenant=name)
    denials = [(group, each) for group in groups for each in group.latest[:3]]
    facts = {
        "tenant": diagnosis.tenant,
        "causes": diagnosis.of_tenant(),
        "budgets": sorted(_budgets(visit, name), key=lambda budget: -fullness(budget)),
        "chart": usage.chart(visit, name),
        "usage": usage.table(visit, name),
        "tokens": authority.list_tokens(tenant=name, page_size=25, page_token=visit.get("page")),
        "circuits": _circuits(visit, name),
        "in_flight": sorted(visit.dispatcher.core.calls_in_flight(name).items()),
        "groups": groups,
        "denials": sorted(denials, key=lambda each: each[1].time, reverse=True),
    }
    return Shown("tenant", facts)


def _budgets(visit: Visit, name: str) -> list[BudgetStatus]:
    """A wildcard's budget is listed under each capability that it matches, but is shown once."""
    statuses = paginate(visit.authority.limits_status, tenant=name)
    return list({budget_key(each): each for row in statuses for each in row.budgets}.values())


def _circuits(visit: Visit, name: str) -> list[_Circuit]:
    """The tenant's own open circuits, and those that are open for everyone and in its way."""
    found = {}
    for capability, provider, open_until in visit.dispatcher.core.circuits_of(name):
        until = datetime.fromtimestamp(open_until, UTC)
        state = "open" if until > visit.now else "open, until a trial call succeeds"
        found[capability, provider] = state, until if until > visit.now else None
    used = {row.capability for row in paginate(visit.authority.limits_status, tenant=name)}
    for each in visit.dispatcher.readiness().degraded_providers:
        if each.state == OPEN and each.capability in used:
            found[each.capability, each.provider] = "open for every tenant", None
    return [_Circuit(*key, *found[key]) for key in sorted(found)]


def _back(visit: Visit, done: str) -> str:
    return link("tenant", tenant=visit.get("tenant"), done=done)


def _form(template: str, visit: Visit, **facts: object) -> Shown:
    return Shown(template, {"tenant": get_tenant(visit.authority, visit.name("tenant")), **facts})


def _number(visit: Visit, field: str) -> float:
    try:
        return float(visit.get(field).strip().removeprefix("$"))
    except ValueError:
        raise InvalidArgument.at(field, "must be a number, with no commas") from None


def _top_up_form(visit: Visit) -> Shown:
    wanted = visit.get("capability"), visit.get("limit")
    for budget in filter(can_be_topped_up, _budgets(visit, visit.name("tenant"))):
        if (budget.capability, budget.limit) == wanted:
            return _form("top_up", visit, budget=budget)
    raise NotFound("the tenant no longer has that budget")


def _top_up(visit: Visit) -> str:
    require_open_window(visit.get("resets_at"), visit.now)
    amount = _number(visit, "amount")
    # Two operators who both accept one suggestion add it once.
    is_suggested = visit.get("amount") == visit.get("suggested")
    answer = visit.authority.top_up(
        tenant=visit.get("tenant"),
        capability=visit.get("capability"),
        limit=visit.get("limit"),
        amount=amount,
        idempotency_key=visit.get("suggestion" if is_suggested else "once"),
        actor=ACTOR,
    )
    return "already" if answer.replayed else "top-up"


def _plan_form(visit: Visit) -> Shown:
    overrides = _overrides(visit, get_tenant(visit.authority, visit.name("tenant")))
    return _form("plan", visit, plans=visit.dispatcher.core.config.plans, overrides=overrides)


def _overrides(visit: Visit, tenant: TenantInfo) -> dict[LimitKey, float]:
    """The tenant's limits that are stored for it, or that the tokens file sets against its plan."""
    plan = visit.dispatcher.core.config.plans.get(tenant.plan, LimitMaps())
    in_force = LimitMaps(**{field: getattr(tenant, field) for field in MAPS.values()})
    planned = set(plan.amounts()) - set(tenant.stored.amounts())
    return dict(each for each in in_force.amounts() if each not in planned)


def _change_plan(visit: Visit) -> str:
    name = _existing(visit)
    if "plan" not in visit.given:  # An empty one is a choice: no plan.
        raise InvalidArgument.at("plan", "must be chosen")
    if plan := visit.get("plan"):
        changed = visit.authority.update_tenant(tenant=name, plan=plan, actor=ACTOR)
    else:
        changed = visit.authority.update_tenant(tenant=name, clear=["plan"], actor=ACTOR)
    return "plan-overridden" if _overrides(visit, changed) else "plan"


def _release_form(visit: Visit) -> Shown:
    capability = visit.name("capability")
    calls = visit.dispatcher.core.calls_in_flight(visit.name("tenant"))[capability]
    return _form("release", visit, capability=capability, calls=calls)


def _release(visit: Visit) -> str:
    released = visit.authority.release_calls(
        tenant=visit.name("tenant"), capability=visit.name("capability"), actor=ACTOR
    )
    return "release" if released.calls else "none-released"


def _suspend(visit: Visit) -> str:
    visit.authority.update_tenant(tenant=_existing(visit), suspended=True, actor=ACTOR)
    return "suspend"


def _resume(visit: Visit) -> str:
    visit.authority.update_tenant(tenant=_existing(visit), suspended=False, actor=ACTOR)
    return "resume"


def _existing(visit: Visit) -> str:
    """UpdateTenant would create a tenant that is not there."""
    return get_tenant(visit.authority, visit.name("tenant")).tenant


def _lookalike(visit: Visit) -> str | None:
    try:
        return lookalike_of_new_tenant(visit.authority, visit.get("tenant").strip())
    except InvalidArgument:  # Issuing refuses the name, and the form must still be drawn.
        return None


def _issue_form(visit: Visit) -> Shown:
    return Shown("issue", {"lookalike": _lookalike(visit)})


def _issue(visit: Visit) -> Shown:
    name = visit.get("tenant").strip()
    if (existing := _lookalike(visit)) and visit.get("create") != name:
        problem = f"{existing} already exists; use that name, or confirm that {name} is another"
        raise InvalidArgument.at("tenant", problem)
    if not (scopes := visit.get("scopes").replace(",", " ").split()):
        raise InvalidArgument.at("scopes", "needs at least one, or the token can do nothing")
    require_separate_scopes(scopes)
    days = visit.get("days").strip() and read(_Days, _number(visit, "days"), at="days")
    issued = visit.authority.issue_token(
        tenant=name,
        scopes=scopes,
        label=visit.get("label").strip(),
        expires_at=visit.now + timedelta(days) if days else None,
        actor=ACTOR,
    )
    return Shown("issued", {"issued": issued, "tenant": name})


def _token(visit: Visit) -> TokenInfo:
    whose = visit.name("tenant")
    for token in visit.authority.list_tokens(tenant=whose, token_id=visit.name("token")):
        return token
    raise NotFound("the tenant has no such token")


def _revoke(visit: Visit) -> str:
    visit.authority.revoke_token(token_id=_token(visit).token_id, actor=ACTOR)
    return "revoke"


ACTIONS = {
    "top-up": Action("top_up", _top_up_form, _top_up, _back),
    "plan": Action("update_tenant", _plan_form, _change_plan, _back),
    "suspend": Action("update_tenant", lambda visit: _form("suspend", visit), _suspend, _back),
    "resume": Action("update_tenant", lambda visit: _form("resume", visit), _resume, _back),
    "release": Action("release_calls", _release_form, _release, _back),
    "issue": Action("issue_token", _issue_form, _issue, _back),
    "revoke": Action("revoke_token", lambda v: _form("revoke", v, token=_token(v)), _revoke, _back),
}
