"""The record of one admitted call, and how a Usage report replaces its estimate."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from hashlib import blake2s
from typing import Annotated, NamedTuple

from msgspec.structs import replace

from authz.rules.budgets.limits import Spend
from authz.rules.providers.ladders import Provider, cost_of
from authz.values.decision import Budget
from authz.values.fields import Count, Dollars, Milliseconds, Name, OptionalDigest, OptionalName
from authz.values.records import Record, Request
from authz.values.validation import at_most

MAX_EARLIER_ATTEMPTS = 32


class UsageStatus(StrEnum):
    """How a call to a provider ended."""

    UNSPECIFIED = "USAGE_STATUS_UNSPECIFIED"
    OK = "USAGE_STATUS_OK"
    UPSTREAM_ERROR = "USAGE_STATUS_UPSTREAM_ERROR"
    CLIENT_ERROR = "USAGE_STATUS_CLIENT_ERROR"
    NOT_SENT = "USAGE_STATUS_NOT_SENT"


class Attempt(Record, kw_only=True):
    """A try at one provider, made before the try that the report is about."""

    provider: Name
    status: UsageStatus = UsageStatus.UNSPECIFIED
    units: Count | None = None
    cost_usd: Dollars | None = None
    latency_ms: Milliseconds | None = None


class Settlement(Record):
    """The answer to a Usage report: whether it was a repeat, and what the tenant has left."""

    duplicate: bool
    budget: Budget


class UsageRequest(Request[Settlement], kw_only=True):
    reservation_id: Name
    provider: OptionalName = None
    status: UsageStatus = UsageStatus.UNSPECIFIED
    units: Count | None = None
    cost_usd: Dollars | None = None
    latency_ms: Milliseconds | None = None
    content_hash: OptionalDigest = None
    earlier_attempts: Annotated[tuple[Attempt, ...], at_most(MAX_EARLIER_ATTEMPTS)] = ()


class ChargedAttempt(Record):
    """An attempt with its amounts filled in, as it is stored."""

    provider: str
    status: UsageStatus
    units: int
    cost_nanos: int
    latency_ms: float | None = None


class Share(NamedTuple):
    """What an event adds to one provider's daily total."""

    requests: int
    units: int
    cost_nanos: int
    unreported: int
    upstream_errors: int


class Event(Record):
    """One admitted call. Its amounts include those of its earlier attempts."""

    reservation_id: str
    request_id: str
    admitted_at: float
    day: str
    tenant: str
    token_id: str
    capability: str
    broker_id: str
    provider: str
    requests: int
    units: int
    cost_nanos: int
    content_hash: str
    key_hash: str | None  # the hash of the idempotency key
    fingerprint: str | None  # identifies the request that the key was first used with
    offered: tuple[tuple[str, int], ...]  # each provider, with its circuit's epoch at the time
    status: UsageStatus | None = None  # None until it is reported
    latency_ms: float | None = None
    earlier_attempts: tuple[ChargedAttempt, ...] = ()

    @property
    def spend(self) -> Spend:
        return Spend(self.requests, self.units, self.cost_nanos)

    def shares(self) -> Iterator[tuple[str, Share]]:
        units, cost = self.units, self.cost_nanos
        for each in self.earlier_attempts:
            units, cost = units - each.units, cost - each.cost_nanos
            yield each.provider, Share(0, each.units, each.cost_nanos, 0, _failed(each.status))
        unreported = int(self.status is None)
        yield self.provider, Share(self.requests, units, cost, unreported, _failed(self.status))


def _failed(status: UsageStatus | None) -> int:
    return int(status is UsageStatus.UPSTREAM_ERROR)


def reservation_prefix(moment: float) -> str:
    """A reservation id begins with its time, so the events' primary key also sorts them by time."""
    return f"res_{max(round(moment * 1e6), 0):015x}"


def new_reservation_id(now: float, sequence: int, secret: bytes) -> str:
    # Anyone who knows an id can refund its call, so the tail must be unguessable. It is a keyed
    # hash, because asking the system for random bytes would release the GIL on every Check.
    tail = blake2s(secret + sequence.to_bytes(8), digest_size=8).hexdigest()
    return f"{reservation_prefix(now)}{sequence % 0x100000:05x}{tail}"


def settled(event: Event, report: UsageRequest, providers: Mapping[str, Provider]) -> Event:
    """Returns the event with the report's amounts in place of its estimate."""
    # A call that was admitted free is charged only what its report states.
    prices = providers if event.requests else {}

    def charged(attempt: Attempt | UsageRequest, provider: str, estimate: Spend) -> ChargedAttempt:
        units = estimate.units if attempt.units is None else attempt.units
        cost = cost_of(attempt.cost_usd, prices.get(provider), units, estimate.cost_nanos)
        if attempt.status is UsageStatus.NOT_SENT:
            units = cost = 0
        return ChargedAttempt(provider, attempt.status, units, cost, attempt.latency_ms)

    earlier = tuple(charged(each, each.provider, Spend()) for each in report.earlier_attempts)
    last = charged(report, report.provider or event.provider, event.spend)
    attempts = (*earlier, last)
    sent = any(each.status is not UsageStatus.NOT_SENT for each in attempts)
    return replace(
        event,
        provider=last.provider,
        requests=event.requests if sent else 0,
        units=sum(each.units for each in attempts),
        cost_nanos=sum(each.cost_nanos for each in attempts),
        content_hash=report.content_hash or event.content_hash,
        status=report.status,
        latency_ms=report.latency_ms,
        earlier_attempts=earlier,
    )
