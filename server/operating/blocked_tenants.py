"""Finds the tenants that are blocked.

Diagnosis decides, but it asks several questions about each tenant. So a few listings first rule out
the tenants that show no sign of trouble, and only the others are diagnosed.
"""

from collections.abc import Iterator, Sequence

from authz import LimitStatus, Readiness, Reason, TenantInfo, paginate
from authz.api.operations import Operations
from authz.rules.guards import browser
from authz.values.fields import MAX_LIST

from .diagnosis import SIGNS_OF_A_BLOCK, is_blocked
from .probes import Probe, has_room, probe

_MOST_READ_ONE_BY_ONE = 100
_STOPS_EVERY_CALL = (Reason.PLAN_UNKNOWN, Reason.POLICY_UNSUPPORTED)


def blocked_among(
    authority: Operations, readiness: Readiness, tenants: Sequence[TenantInfo]
) -> Iterator[TenantInfo]:
    """Yields the blocked tenants in the order given, and diagnoses each only when asked for it."""
    untroubled = _untroubled(authority, readiness, tenants)
    for tenant in tenants:
        is_suspect = tenant.tenant not in untroubled
        if tenant.suspended or (is_suspect and is_blocked(authority, tenant.tenant)):
            yield tenant


def _untroubled(
    authority: Operations, readiness: Readiness, tenants: Sequence[TenantInfo]
) -> set[str]:
    """The tenants with a scope, healthy providers, room for a call, and no sign of a block."""
    degraded = {each.capability for each in readiness.degraded_providers}
    candidates = {t.tenant: t for t in tenants if t.active_tokens and not t.suspended}
    # Most estimates come from the configuration, and whatever stops a whole tenant is among its
    # warnings. So one probe of a capability serves all the tenants that have the same warnings.
    probes: dict[tuple[str, ...], Probe] = {}

    def would_be_denied(row: LimitStatus) -> bool:
        # A browser session is estimated at its tenant's own cap, so that probe is not shared.
        only_for = row.tenant if row.capability.startswith(browser.PREFIX) else ""
        key = row.capability, only_for, *candidates[row.tenant].warnings
        if key not in probes:
            probes[key] = probe(
                authority, tenant=row.tenant, capability=row.capability, no_tool=True
            )
        call = probes[key]
        fits = all(has_room(budget, call.needs_of(budget)) for budget in row.budgets)
        return not fits or call.explanation.reason in _STOPS_EVERY_CALL

    with_scopes, troubled = set(), set()
    for name in candidates if len(candidates) <= _MOST_READ_ONE_BY_ONE else [None]:
        for row in paginate(authority.limits_status, tenant=name, page_size=MAX_LIST):
            if row.tenant in candidates:
                with_scopes.add(row.tenant)
                if row.capability in degraded or would_be_denied(row):
                    troubled.add(row.tenant)
        denials = paginate(authority.list_denials, tenant=name)
        troubled.update(group.tenant for group in denials if group.reason in SIGNS_OF_A_BLOCK)
    return with_scopes - troubled
