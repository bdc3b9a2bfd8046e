"""The overview: the page about the whole authority."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

from authz import BudgetStatus, DenialGroup, NotFound, Reason

from ..operating.budget_text import fullness
from ..operating.cause import Cause
from ..operating.diagnosis import SIGNS_OF_A_BLOCK, Diagnosis
from . import usage
from .actions import Shown
from .visit import Visit

_LATELY = timedelta(minutes=15)
_NEAREST = 8
_ROWS_SEARCHED = 150
_GROUPS_SEARCHED = 200
_MOST_NAMED = 8
_MOST_DIAGNOSED = 24


class _Denied(NamedTuple):
    blocked: list[str]
    in_part: list[tuple[str, Cause]]  # Only some of their calls are stopped.
    unchecked: int


def overview(visit: Visit) -> Shown:
    readiness = visit.dispatcher.readiness()
    facts: dict[str, Any] = {
        "readiness": readiness,
        "unenforced": visit.dispatcher.core.config.unenforced,
    }
    if readiness:
        denials = visit.authority.list_denials(across_tenants=True)
        lately, unsearched = _lately_denied(visit, denials)
        facts |= {
            "chart": usage.chart(visit),
            "nearest": _nearest_to_a_limit(visit),
            "denied": _diagnosed(visit, lately),
            "unsearched": unsearched,
            "usage": usage.table(visit, size=10),
            "denials": sorted(denials, key=lambda group: -group.count),
        }
    return Shown("overview", facts)


def _diagnosed(visit: Visit, names: list[str]) -> _Denied:
    """A denial does not mean that its tenant is blocked. Finding out is slow, so it stops early."""
    blocked: list[str] = []
    in_part: list[tuple[str, Cause]] = []
    checked = 0
    while checked < min(len(names), _MOST_DIAGNOSED) and len(blocked) < _MOST_NAMED:
        name, checked = names[checked], checked + 1
        with suppress(NotFound):  # The tenant has gone from the tokens file.
            causes = Diagnosis(visit.authority, name).of_tenant()
            if any(cause.blocks for cause in causes):
                blocked.append(name)
            else:
                in_part += [(name, each) for each in causes if each.only_for or each.too_large][:1]
    return _Denied(blocked, in_part, len(names) - checked)


def _lately_denied(visit: Visit, totals: Iterable[DenialGroup]) -> tuple[list[str], list[Reason]]:
    """The tenants whose recent denials suggest that they are blocked, the latest first.

    Also returns the reasons that have more tenants than were searched.
    """
    since = visit.now - _LATELY
    pages = {
        reason: visit.authority.list_denials(
            reason=reason, start_time=since, page_size=_GROUPS_SEARCHED
        )
        for reason in sorted(
            {each.reason for each in totals if not each.observed} & SIGNS_OF_A_BLOCK
        )
    }
    groups = (g for page in pages.values() for g in page if g.tenant and not g.observed)
    lately = [(d.time, g.tenant) for g in groups for d in g.latest[:1] if d.time >= since]
    tenants = list(dict.fromkeys(tenant for _, tenant in sorted(lately, reverse=True)))
    return tenants, [reason for reason, page in pages.items() if page.next_page_token]


def _nearest_to_a_limit(visit: Visit) -> list[tuple[str, BudgetStatus]]:
    """Each tenant's fullest budget, fullest first.

    Reading every budget of many tenants takes seconds. So where one page does not hold them all,
    only the tenants that have raised an alert are read.
    """
    status = visit.authority.limits_status
    rows = list(first := status(page_size=_ROWS_SEARCHED))
    if first.next_page_token:
        rows = [r for p in (100, 80) for r in status(reached_percent=p, page_size=_ROWS_SEARCHED)]
    used = ((row.tenant, budget) for row in rows for budget in row.budgets if budget.used)
    fullest = dict(sorted(used, key=lambda each: fullness(each[1])))
    return sorted(fullest.items(), key=lambda each: -fullness(each[1]))[:_NEAREST]
