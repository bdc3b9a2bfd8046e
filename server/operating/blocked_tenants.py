"""Finds the tenants that are blocked.

Diagnosis decides, but it asks several questions about each tenant. So a few listings first rule out
the tenants that show no sign of trouble, and only the others are diagnosed.
"""

from collections.abc import Iterator, Sequence

from authz import LimitStatus, Readiness, TenantInfo, paginate
from authz.api.operations import Operations
from authz.values.fields import MAX_LIST

from .budget_text import NEARLY_FULL, fullness
from .diagnosis import SIGNS_OF_A_BLOCK, is_blocked
from .probes import Probe, has_room, probe

_MOST_READ_ONE_BY_ONE = 100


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
    """The tenants with a scope, healthy providers, room in every budget and no telling denial."""
    degraded = {each.capability for each in readiness.degraded_providers}
    sound = {t.tenant for t in tenants if t.active_tokens and not (t.suspended or t.warnings)}
    # A configured estimate is the same for every tenant, so one probe serves a whole capability.
    probes: dict[str, Probe] = {}

    def is_short(row: LimitStatus) -> bool:
        if row.capability not in probes:
            asked = {"capability": row.capability, "no_tool": True}
            probes[row.capability] = probe(authority, row.tenant, **asked)
        needs_of = probes[row.capability].needs_of
        return any(fullness(b) >= NEARLY_FULL or not has_room(b, needs_of(b)) for b in row.budgets)

    with_scopes, troubled = set(), set()
    for name in sound if len(sound) <= _MOST_READ_ONE_BY_ONE else [None]:
        for row in paginate(authority.limits_status, tenant=name, page_size=MAX_LIST):
            if row.tenant in sound:
                with_scopes.add(row.tenant)
                if row.capability in degraded or is_short(row):
                    troubled.add(row.tenant)
        denials = paginate(authority.list_denials, tenant=name)
        troubled.update(group.tenant for group in denials if group.reason in SIGNS_OF_A_BLOCK)
    return with_scopes - troubled
