"""What operators read about spending. `usage.proto` documents every field."""

from datetime import UTC, datetime
from typing import Self

from authz.rules.budgets.events import Attempt, Event, UsageStatus
from authz.rules.budgets.limits import Allowance, Spend
from authz.rules.budgets.windows import Day
from authz.values.money import to_dollars
from authz.values.records import Record


class LimitStatus(Record):
    """Today's budget for one tenant and capability. A limit of None is unlimited."""

    tenant: str
    capability: str
    requests_used: int
    units_used: int
    cost_usd_used: float
    resets_at: datetime
    requests_day: int | None = None
    units_day: int | None = None
    cost_usd_day: float | None = None
    requests_remaining: int | None = None
    units_remaining: int | None = None
    cost_usd_remaining: float | None = None

    @classmethod
    def of(cls, tenant: str, capability: str, allowance: Allowance, used: Spend, day: Day) -> Self:
        left = allowance.remaining(used, day)
        return cls(
            tenant=tenant,
            capability=capability,
            requests_used=used.requests,
            units_used=used.units,
            cost_usd_used=to_dollars(used.cost_nanos),
            resets_at=day.ends_at,
            requests_day=allowance.requests,
            units_day=allowance.units,
            cost_usd_day=None if allowance.cost_nanos is None else to_dollars(allowance.cost_nanos),
            requests_remaining=left.requests_remaining,
            units_remaining=left.units_remaining,
            cost_usd_remaining=left.cost_usd_remaining,
        )


class UsageRow(Record):
    """One group of a usage summary. A field that was not grouped by is None."""

    requests: int
    units: int
    cost_usd: float
    unreported: int
    upstream_errors: int
    tenant: str | None = None
    capability: str | None = None
    provider: str | None = None
    broker_id: str | None = None
    day: str | None = None


class UsageEvent(Record):
    """One call that was admitted with a token."""

    reservation_id: str
    request_id: str
    admitted_at: datetime
    tenant: str
    token_id: str
    capability: str
    broker_id: str
    provider: str
    requests: int
    units: int
    cost_usd: float
    reported: bool
    status: UsageStatus
    content_hash: str
    earlier_attempts: tuple[Attempt, ...]
    latency_ms: float | None = None

    @classmethod
    def of(cls, event: Event) -> Self:
        return cls(
            reservation_id=event.reservation_id,
            request_id=event.request_id,
            admitted_at=datetime.fromtimestamp(event.admitted_at, UTC),
            tenant=event.tenant,
            token_id=event.token_id,
            capability=event.capability,
            broker_id=event.broker_id,
            provider=event.provider,
            requests=event.requests,
            units=event.units,
            cost_usd=to_dollars(event.cost_nanos),
            reported=event.status is not None,
            status=event.status or UsageStatus.UNSPECIFIED,
            content_hash=event.content_hash,
            earlier_attempts=tuple(
                Attempt(
                    provider=each.provider,
                    status=each.status,
                    units=each.units,
                    cost_usd=to_dollars(each.cost_nanos),
                    latency_ms=each.latency_ms,
                )
                for each in event.earlier_attempts
            ),
            latency_ms=event.latency_ms,
        )
