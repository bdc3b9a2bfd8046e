"""The read-only operations: each turns a request into one page, from the view or the store."""

from collections.abc import Iterator
from heapq import nsmallest
from itertools import islice

from authz.brokers.catalog import Capability, Catalog
from authz.brokers.prompt import Broker, describe
from authz.errors import InvalidArgument, Problem
from authz.paging import Page, bad_page_token
from authz.policy import Change
from authz.requests import (
    GROUPINGS,
    LimitsStatusRequest,
    ListBrokersRequest,
    ListCapabilitiesRequest,
    ListChangesRequest,
    ListTokensRequest,
    ListUsageEventsRequest,
    UsageSummaryRequest,
)
from authz.store import Grouping, Store, in_page_order
from authz.tenants.budgets import Allowance, Spend, day_at, to_dollars
from authz.tenants.reports import LimitStatus, UsageEvent, UsageRow
from authz.tenants.tokens import TokenInfo
from authz.tenants.usage import reservation_prefix
from authz.view import View

_LARGEST_INT64 = 2**63 - 1


def capabilities(catalog: Catalog, request: ListCapabilitiesRequest) -> list[Capability]:
    for index, name in enumerate(request.names):
        if name not in catalog:
            raise InvalidArgument([Problem(("names", index), catalog.complaint_about(name))])
    return [catalog.describe(name) for name in request.names] or list(catalog)


def brokers(view: View, request: ListBrokersRequest) -> Page[Broker]:
    after = request.after(1)
    found = (
        describe(broker_id, request.cluster, standing, with_manifest=False)
        for broker_id in sorted(view.brokers)
        if (broker_id,) > after and (standing := view.standing(broker_id, request.cluster))
    )
    return request.page(list(islice(found, request.lookahead)), lambda each: [each.broker_id])


def tokens(view: View, request: ListTokensRequest, now: float) -> Page[TokenInfo]:
    (after,) = request.after(1) or ("",)
    if request.token_id:
        candidates = [request.token_id]
    elif request.tenant:
        candidates = list(tenant.tokens) if (tenant := view.tenants.get(request.tenant)) else []
    else:
        candidates = list(view.holders)
    found = [
        holder.describe(holder.tokens[token_id], now)
        for token_id in nsmallest(request.lookahead, filter(after.__lt__, candidates))
        if (holder := view.holders.get(token_id)) and request.tenant in (None, holder.name)
    ]
    return request.page(found, lambda each: [each.token_id])


def changes(store: Store, request: ListChangesRequest) -> Page[Change]:
    (after,) = request.after(1) or (str(request.after_revision),)
    if not after.isdecimal() or int(after) > _LARGEST_INT64:
        raise bad_page_token()
    found = store.changes(int(after), request.lookahead)
    return request.page(found, lambda change: [str(change.revision)])


def limits(view: View, store: Store, request: LimitsStatusRequest, now: float) -> Page[LimitStatus]:
    day, after = day_at(now), request.after(2)
    spent = store.spent(day.name, request.tenant, after, request.lookahead)
    scoped = islice(_live_scopes(view, request.tenant, after, now), request.lookahead)
    rows = []
    # Each source holds its first `lookahead` keys, so the first of their union are complete.
    for name, capability in nsmallest(request.lookahead, {*spent, *scoped}):
        tenant = view.tenants.get(name)
        allowance = tenant.allowance(capability, now) if tenant else Allowance()
        used = spent.get((name, capability), Spend())
        rows.append(LimitStatus.of(name, capability, allowance, used, day))
    return request.page(rows, lambda row: [row.tenant, row.capability])


def _live_scopes(
    view: View, only: str | None, after: tuple[str, ...], now: float
) -> Iterator[tuple[str, str]]:
    for name in [only] if only else sorted(view.tenants):
        if (name,) >= after[:1] and (tenant := view.tenants.get(name)):
            scopes = {scope for token in tenant.live_tokens(now) for scope in token.terms.scopes}
            yield from ((name, scope) for scope in sorted(scopes) if (name, scope) > after)


def summary(store: Store, request: UsageSummaryRequest, now: float) -> Page[UsageRow]:
    last = request.end_day or day_at(now).name
    first = request.start_day or last
    if first > last:
        raise InvalidArgument.at("start_day", f"is after the last day, {last}")
    groups = request.group_by or GROUPINGS[:3]
    columns = in_page_order(["broker_id" if group == "broker" else group for group in groups])
    grouping = Grouping(columns, first, last, request.tenant, request.after(len(columns)))
    rows = [
        UsageRow(
            total.requests,
            min(total.units, _LARGEST_INT64),
            to_dollars(total.cost_nanos),
            total.unreported,
            total.upstream_errors,
            **dict(zip(columns, key, strict=True)),
        )
        for key, total in store.totals(grouping, request.lookahead)
    ]
    return request.page(rows, lambda row: [getattr(row, column) for column in columns])


def events(store: Store, request: ListUsageEventsRequest) -> Page[UsageEvent]:
    start, end = request.start_time, request.end_time
    found = store.events(
        tenant=request.tenant,
        request_id=request.request_id,
        after=max(reservation_prefix(start.timestamp()) if start else "", *request.after(1), ""),
        before=reservation_prefix(end.timestamp()) if end else None,
        limit=request.lookahead,
    )
    return request.page([UsageEvent.of(each) for each in found], lambda e: [e.reservation_id])
