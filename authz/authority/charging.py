"""One group commit: lock and load what its calls need, let the rules decide, store the result."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from authz.errors import AuthzError
from authz.rules.budgets.events import Event, Settlement, UsageRequest, UsageStatus
from authz.rules.budgets.ledger import Ledger
from authz.rules.budgets.windows import day_at
from authz.rules.pipeline.claim import Claim
from authz.rules.pipeline.reserve import reserve
from authz.rules.pipeline.settle import settle
from authz.rules.policy.snapshot import Snapshot
from authz.scheduling.batch_queue import Blocked, detached
from authz.scheduling.fair_queue import Ticket
from authz.store import Transaction
from authz.values.decision import Decision

Result = TypeVar("Result", covariant=True)

log = logging.getLogger("authz")


class Posting(Protocol[Result]):
    """One call's change to the ledger, with the claims or reports that the ledger is loaded for."""

    @property
    def claims(self) -> Sequence[Claim]: ...
    @property
    def reports(self) -> Sequence["Report"]: ...

    def apply(self, ledger: Ledger) -> Result:
        """Raises an AuthzError only before it has changed the ledger."""


class Charge(NamedTuple):
    claims: Sequence[Claim]

    @property
    def reports(self) -> Sequence["Report"]:
        return ()

    def apply(self, ledger: Ledger) -> list[Decision]:
        return reserve(self.claims, ledger)


class Report(NamedTuple):
    request: UsageRequest
    snapshot: Snapshot
    now: float

    @property
    def claims(self) -> Sequence[Claim]:
        return ()

    @property
    def reports(self) -> Sequence["Report"]:
        return (self,)

    def apply(self, ledger: Ledger) -> Settlement:
        return settle(self.request, ledger, self.snapshot, self.now)


class Post(Protocol):
    """Queues a posting, and completes with its result once that is on disk."""

    def __call__(self, posting: Posting[Result], ticket: Ticket, /) -> Awaitable[Result]: ...


def post_all(
    transaction: Transaction, postings: Sequence[Posting[Result]]
) -> list[Result | AuthzError | Blocked]:
    """Applies the postings in order. One that fails or is blocked does not affect the others."""
    claims = [claim for posting in postings for claim in posting.claims]
    reports = [report for posting in postings for report in posting.reports]
    ledger, busy = load(transaction, claims, reports)
    were_open = ledger.open_circuits()
    outcomes: list[Result | AuthzError | Blocked] = []
    for posting in postings:
        try:
            outcomes.append(busy.blocking(posting, ledger) or posting.apply(ledger))
        except AuthzError as error:
            outcomes.append(detached(error))
    transaction.put_ledger(ledger)
    for key in were_open ^ ledger.open_circuits():
        state = "closed" if key in were_open else "opened"
        log.warning("the circuit for %s through %s has %s", *key, state)
    return outcomes


class Busy(NamedTuple):
    """The locks that other processes hold. What the ledger says of their rows may be stale."""

    tenants: set[str]
    circuits: bool

    def blocking(self, posting: Posting[object], ledger: Ledger) -> Blocked | None:
        if self.tenants:
            events = filter(
                None, (ledger.events.get(r.request.reservation_id) for r in posting.reports)
            )
            for tenant in self.tenants & _tenants_of(posting.claims, events):
                return Blocked(tenant)
        if self.circuits and _may_move_circuits(posting.claims, posting.reports, ledger):
            return Blocked(" circuits")
        return None


def load(
    transaction: Transaction, claims: Sequence[Claim], reports: Sequence[Report]
) -> tuple[Ledger, Busy]:
    """Locks the calls' tenants, and reads everything that the rules need for those calls."""
    # A report's event is read twice: first to learn which tenant to lock, and again under the
    # lock, because another process may have settled the event in between.
    unlocked = transaction.events({report.request.reservation_id for report in reports})
    busy_tenants = transaction.try_lock_tenants(_tenants_of(claims, unlocked))
    events = transaction.events(event.reservation_id for event in unlocked)

    counters = {claim.counter_key for claim in claims}
    todays = {day_at(report.now).name for report in reports}
    for event in events:
        counters.update((day, event.tenant, event.capability) for day in (event.day, *todays))
    keys = {(claim.token.tenant, claim.key_hash) for claim in claims if claim.key_hash}
    circuits = {(c.case.request.capability, rung) for c in claims for rung in c.rungs or ()}
    circuits |= {(event.capability, rung) for event in events for rung, _ in event.offered}
    ledger = Ledger(
        transaction.counters(counters),
        events + transaction.events_by_key(keys),
        transaction.circuits(circuits),
    )
    # Every tenant shares the circuits, so they are locked only when one of them could change.
    busy_circuits: Callable[[], set[str]] = set
    if _may_move_circuits(claims, reports, ledger):
        busy_circuits = transaction.try_lock_circuits()
        ledger.set_circuits(transaction.circuits(circuits))
    return ledger, Busy(busy_tenants(), bool(busy_circuits()))


def _tenants_of(claims: Iterable[Claim], events: Iterable[Event]) -> set[str]:
    return {claim.token.tenant for claim in claims} | {event.tenant for event in events}


def _may_move_circuits(claims: Sequence[Claim], reports: Sequence[Report], ledger: Ledger) -> bool:
    """A claim takes the probe of an open circuit. A report returns it, or changes the failures."""
    for report in reports:
        request, event = report.request, ledger.events.get(report.request.reservation_id)
        statuses = {request.status, *(each.status for each in request.earlier_attempts)}
        for circuit in (
            (ledger.circuit(event.capability, p) for p, _ in event.offered) if event else ()
        ):
            if circuit.is_open or circuit.failures or UsageStatus.UPSTREAM_ERROR in statuses:
                return True
    opened = ledger.open_circuits()
    return bool(opened) and any(
        key in opened and ledger.circuit(*key).admits(claim.case.now)
        for claim in claims
        for key in ((claim.case.request.capability, rung) for rung in claim.rungs or ())
    )
