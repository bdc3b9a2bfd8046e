"""The read-only operations: each turns a request into one page, from the snapshot or the store."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from heapq import nsmallest
from itertools import chain, islice

from msgspec.structs import replace

from authz.errors import InvalidArgument, NotFound, Problem
from authz.rules.brokers.catalog import ROLE_NAMES, Capability, Catalog
from authz.rules.brokers.installation import Installation
from authz.rules.brokers.prompt import Broker, cluster_states, describe
from authz.rules.budgets.counters import BROKER, TOKEN, USER, CounterKey
from authz.rules.budgets.events import reservation_prefix
from authz.rules.budgets.limits import Spend
from authz.rules.budgets.meters import Meter
from authz.rules.budgets.reports import LimitStatus, UsageEvent, UsageRow
from authz.rules.budgets.windows import SECONDS_A_DAY, WINDOWS, Period, day_named, period_at
from authz.rules.policy.snapshot import Snapshot
from authz.rules.requests import (
    GROUPINGS,
    GetBrokerRequest,
    LimitsStatusRequest,
    ListBrokersRequest,
    ListCapabilitiesRequest,
    ListChangesRequest,
    ListDenialsRequest,
    ListTenantsRequest,
    ListTokensRequest,
    ListUsageEventsRequest,
    UsageSummaryRequest,
)
from authz.rules.tenants.describing import Describer, TenantInfo
from authz.rules.tenants.tokens import TokenInfo
from authz.store import Store, SummaryQuery, in_page_order
from authz.store.changes import ChangeQuery
from authz.store.denials import DenialQuery, with_known_reason
from authz.store.event_rows import is_reservation_id
from authz.store.settings import Setting
from authz.values.changes import Change
from authz.values.denials import DenialGroup
from authz.values.money import to_dollars
from authz.values.paging import Page, bad_page_token

_LARGEST_INT64 = 2**63 - 1


def capabilities(catalog: Catalog, request: ListCapabilitiesRequest) -> list[Capability]:
    for index, name in enumerate(request.names):
        if name not in catalog and name not in ROLE_NAMES:
            raise InvalidArgument([Problem(("names", index), catalog.complaint_about(name))])
    return [catalog.describe(name) for name in request.names] or list(catalog)


def broker(snapshot: Snapshot, request: GetBrokerRequest) -> Broker:
    installation = snapshot.brokers.get(request.broker_id)
    standing = snapshot.require_standing(request.broker_id, request.cluster)
    return _with_clusters(describe(request.broker_id, request.cluster, standing), installation)


def brokers(snapshot: Snapshot, request: ListBrokersRequest) -> Page[Broker]:
    (after,) = request.after(1) or ("",)
    found = (
        listed
        for broker_id in sorted(filter(after.__lt__, list(snapshot.brokers)))
        if (installation := snapshot.brokers.get(broker_id))
        and (not request.search or _matching(_names_of(broker_id, installation), request.search))
        and (listed := _listed(broker_id, installation, request))
    )
    return request.page(list(islice(found, request.lookahead)), lambda each: [each.broker_id])


def _names_of(broker_id: str, installation: Installation) -> list[str]:
    return [broker_id, *(manifest.title for manifest in installation.manifests.values())]


def _listed(
    broker_id: str, installation: Installation, request: ListBrokersRequest
) -> Broker | None:
    cluster = request.cluster
    if request.any_cluster and not installation.standing(cluster):
        cluster = min(installation.manifests, default=cluster)
    if not (standing := installation.standing(cluster)):
        return None
    return _with_clusters(describe(broker_id, cluster, standing, with_manifest=False), installation)


def _with_clusters(described: Broker, installation: Installation | None) -> Broker:
    if not installation:
        return described
    clusters = tuple(sorted(installation.clusters()))
    return replace(described, clusters=clusters, cluster_states=cluster_states(installation))


def _matching(names: Iterable[str], search: str) -> list[str]:
    # Copying is one step, whereas a loop would fail if another thread changed the snapshot.
    copied, folded = list(names), search.casefold()
    return [name for name in copied if folded in name.casefold()] if search else copied


def tokens(
    snapshot: Snapshot, store: Store, request: ListTokensRequest, now: float
) -> Page[TokenInfo]:
    (after,) = request.after(1) or ("",)
    if request.token_id:
        candidates = [request.token_id]
    elif request.tenant:
        candidates = list(tenant.tokens) if (tenant := snapshot.tenants.get(request.tenant)) else []
    else:
        candidates = list(snapshot.tenants_by_token)
    describer = cache(lambda tenant: Describer(tenant, now))
    found = [
        describer(holder).token(holder.tokens[token_id])
        for token_id in nsmallest(request.lookahead, filter(after.__lt__, candidates))
        if (holder := snapshot.tenants_by_token.get(token_id))
        and request.tenant in (None, holder.name)
    ]
    last_days = store.last_days_of_use({each.tenant for each in found})
    found = [replace(each, last_used_on=last_days.get(each.token_id, "")) for each in found]
    return request.page(found, lambda each: [each.token_id])


def changes(store: Store, request: ListChangesRequest) -> Page[Change]:
    after, before = request.after_revision, None
    for seen in request.after(1):
        if not seen.isdecimal() or int(seen) > _LARGEST_INT64:
            raise bad_page_token()
        after, before = (after, int(seen)) if request.newest_first else (int(seen), None)
    query = ChangeQuery(
        after=after,
        before=before,
        newest_first=request.newest_first,
        broker_id=request.broker_id,
        tenant=request.tenant,
        actor=request.actor,
        start_time=request.start_time,
        end_time=request.end_time,
    )
    found = list(islice(store.changes(query, request.lookahead), request.lookahead))
    return request.page(found, lambda change: [str(change.revision)])


def tenants(snapshot: Snapshot, request: ListTenantsRequest, now: float) -> Page[TenantInfo]:
    (after,) = request.after(1) or ("",)
    names = _matching([request.tenant] if request.tenant else snapshot.tenants, request.search)
    found = [
        Describer(tenant, now).tenant()
        for name in nsmallest(request.lookahead, filter(after.__lt__, names))
        if (tenant := snapshot.tenants.get(name))
    ]
    return request.page(found, lambda each: [each.tenant])


def limits(
    snapshot: Snapshot, store: Store, request: LimitsStatusRequest, now: float
) -> Page[LimitStatus]:
    if request.token_id:
        holder = snapshot.tenants_by_token.get(request.token_id)
        if not holder or request.tenant not in (None, "", holder.name):
            raise NotFound("token_id names no token" + " of that tenant" * bool(request.tenant))
        request = replace(request, tenant=holder.name)
    period, after = _day_and_key(request.after(3), now)
    (day,), now = period.days, min(max(now, period.start), period.end - 0.001)
    spent: dict[tuple[str, str], tuple[int, ...]] = {}
    keys: list[tuple[str, str]] = []
    for names in _tenant_batches(store, request, after, now):
        wanted = request.lookahead - len(keys)
        spent |= (batch := store.spent(period.end, names, after, wanted))
        scoped = islice(_live_scopes(snapshot, names, after, now), wanted)
        # Both sources hold their own first keys, so the smallest keys of their union miss nothing.
        keys += nsmallest(wanted, {*batch, *scoped})
        if len(keys) == request.lookahead:
            break
    meters = _meters_to_show(snapshot, store, request, keys, now)
    counters = store.counters((meter for each in meters for meter in each), now)
    rows = [
        LimitStatus.of(
            *key, spent.get(key, Spend()), period.ends_at, [m.status(counters, now) for m in each]
        )
        for key, each in zip(keys, meters, strict=True)
    ]
    return request.page(rows, lambda row: [day, row.tenant, row.capability])


def _tenant_batches(
    store: Store, request: LimitsStatusRequest, after: tuple[str, ...], now: float
) -> Iterator[tuple[str, ...]]:
    """The tenants to list, in order, a page's worth at a time. An empty batch means all of them."""
    if not request.reached_percent:
        yield (request.tenant,) if request.tenant else ()
        return
    open_ends = {period_at(window, now).end for window in WINDOWS}
    start, size = after[0] if after else "", request.lookahead
    while names := store.alerted_tenants(
        open_ends, request.reached_percent, request.tenant, start, size + 1
    ):
        yield tuple(names[:size])
        if len(names) <= size:
            return
        start = names[size]


def _meters_to_show(
    snapshot: Snapshot,
    store: Store,
    request: LimitsStatusRequest,
    keys: list[tuple[str, str]],
    now: float,
) -> list[list[Meter]]:
    """Each row's meters. Of users, brokers and tokens, it shows the named or else the fullest."""
    named = {USER: request.user, BROKER: request.broker_id, TOKEN: request.token_id}
    meters = []
    for name, capability in keys:
        tenant = snapshot.tenant(name)
        who = request.user or "", request.broker_id or "", tenant.counted_as(request.token_id or "")
        meters.append(tenant.meters(capability, now).of(who))
    unnamed = {subject for subject, name in named.items() if name is None}
    wanted = {(m.key, m.rule.place): m for each in meters for m in each if m.key.subject in unnamed}
    of_tokens = [wanted.pop(each) for each in list(wanted) if each[0].subject == TOKEN]
    fullest = store.fullest_subjects(wanted, now) if wanted else {}
    fullest |= _fullest_tokens(snapshot, store, of_tokens, now) if of_tokens else {}
    return [
        [m.of(fullest.get((m.key, m.rule.place), m.key.subject_id)) for m in each]
        for each in meters
    ]


def _fullest_tokens(
    snapshot: Snapshot, store: Store, meters: list[Meter], now: float
) -> dict[tuple[CounterKey, int], str]:
    """Compares only active tokens, because a revoked token's full budget stops nobody."""
    rivals = {
        (m.key, m.rule.place): [
            m.of(token.counted_as) for token in snapshot.tenant(m.key.tenant).live_tokens(now)
        ]
        for m in meters
    }
    counters = store.counters(chain.from_iterable(rivals.values()), now)
    fullest = {}
    for (key, place), of_tokens in rivals.items():
        used = {m.key.subject_id: counters[m.key].used[place] for m in of_tokens}
        if any(used.values()):
            fullest[key, place] = max(sorted(used), key=used.__getitem__)
    return fullest


def _day_and_key(page_key: tuple[str, ...], now: float) -> tuple[Period, tuple[str, ...]]:
    """A page token starts with the first page's day, so that midnight cannot split a listing."""
    with suppress(ValueError, OverflowError):
        day = day_named(page_key[0]) if page_key else period_at("day", now)
        if day.start <= now + SECONDS_A_DAY:  # Another replica's clock may be a little ahead.
            return day, page_key[1:]
    raise bad_page_token()


def _live_scopes(
    snapshot: Snapshot, only: tuple[str, ...], after: tuple[str, ...], now: float
) -> Iterator[tuple[str, str]]:
    for name in only or sorted(snapshot.tenants):
        if (name,) >= after[:1] and (tenant := snapshot.tenants.get(name)):
            scopes = {scope for token in tenant.live_tokens(now) for scope in token.terms.scopes}
            # A tool can have a limit without being among any token's scopes.
            scopes.update(rule.scope for rule in tenant.rules(now).values() if rule.is_of_tool)
            yield from ((name, scope) for scope in sorted(scopes) if (name, scope) > after)


def summary(store: Store, request: UsageSummaryRequest, now: float) -> Page[UsageRow]:
    groups = request.group_by or list(GROUPINGS)[:3]
    columns = in_page_order([GROUPINGS[group] for group in groups])
    period, after = _day_and_key(request.after(1 + len(columns)), now)
    (today,) = period.days
    last = request.end_day or today
    first = request.start_day or last
    if first > last:
        raise InvalidArgument.at("start_day", f"is after the last day, {last}")
    query = SummaryQuery(columns, first, last, request.tenant, after)
    rows = [
        UsageRow(
            total.requests,
            min(total.units, _LARGEST_INT64),
            to_dollars(total.cost_nanos),
            total.unreported,
            total.upstream_errors,
            total.estimated,
            units_by_kind=kinds,
            **dict(zip(columns, key, strict=True)),
        )
        for key, total, kinds in store.totals(query, request.lookahead)
    ]
    return request.page(rows, lambda row: [today, *(getattr(row, each) for each in columns)])


def events(store: Store, request: ListUsageEventsRequest) -> Page[UsageEvent]:
    start, end = request.start_time, request.end_time
    if not all(map(is_reservation_id, request.after(1))):
        raise bad_page_token()
    found = store.events(
        tenant=request.tenant,
        request_id=request.request_id,
        after=max(reservation_prefix(start.timestamp()) if start else "", *request.after(1), ""),
        before=reservation_prefix(end.timestamp()) if end else None,
        limit=request.lookahead,
    )
    key = store.setting(Setting.CONTENT_KEY)
    return request.page([UsageEvent.of(each, key) for each in found], lambda e: [e.reservation_id])


def denials(store: Store, request: ListDenialsRequest, now: float) -> Page[DenialGroup]:
    if request.request_id and request.across_tenants:
        raise InvalidArgument.at("across_tenants", "cannot be combined with request_id")
    key = request.after(3)
    if key and key[2] not in ("0", "1"):
        raise bad_page_token()
    since = request.start_time.timestamp() if request.start_time else now - SECONDS_A_DAY
    query = DenialQuery(
        max(since, 0),
        request.tenant,
        request.reason and request.reason.value,
        request.across_tenants,
        key and (*key[:2], int(key[2])),
    )
    found = store.denials(query, request.request_id, request.lookahead)
    # The token holds the stored reason, or the next page would start before an unknown one again.
    page = request.page(found, lambda each: [each.tenant, each.reason, str(int(each.observed))])
    return replace(page, items=tuple(map(with_known_reason, page)))
