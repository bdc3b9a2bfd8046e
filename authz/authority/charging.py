"""One group commit: lock and load what its calls need, let the rules decide, store the result."""

import logging
from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

from authz.errors import AuthzError
from authz.rules.budgets.events import Settlement, UsageRequest, UsageStatus
from authz.rules.budgets.ledger import CircuitKey, Ledger
from authz.rules.budgets.windows import day_at
from authz.rules.pipeline.claim import Claim
from authz.rules.pipeline.reserve import reserve
from authz.rules.pipeline.settle import settle
from authz.rules.policy.snapshot import Snapshot
from authz.rules.providers.breakers import Circuit
from authz.store import Transaction
from authz.values.decision import Decision

Result = TypeVar("Result", covariant=True)

log = logging.getLogger("authz")


class Needs(NamedTuple):
    """The calls whose counters, events and circuits a transaction must load."""

    claims: list[Claim]
    reports: list["Report"]


class Posting(Protocol[Result]):
    """One call's change to the ledger."""

    def add_to(self, needs: Needs) -> None: ...

    def apply(self, ledger: Ledger) -> Result:
        """Raises an AuthzError only before it has changed the ledger."""


class Charge(NamedTuple):
    claims: Sequence[Claim]

    def add_to(self, needs: Needs) -> None:
        needs.claims.extend(self.claims)

    def apply(self, ledger: Ledger) -> list[Decision]:
        return reserve(self.claims, ledger)


class Report(NamedTuple):
    request: UsageRequest
    snapshot: Snapshot
    now: float

    def add_to(self, needs: Needs) -> None:
        needs.reports.append(self)

    def apply(self, ledger: Ledger) -> Settlement:
        return settle(self.request, ledger, self.snapshot, self.now)


class Post(Protocol):
    """Queues a posting that counts as `size` calls, and returns its result once it is on disk."""

    def __call__(self, posting: Posting[Result], size: int, /) -> Result: ...


def post_all(
    transaction: Transaction, postings: Sequence[Posting[Result]]
) -> list[Result | AuthzError]:
    """Applies the postings in order. One that fails does not affect the others."""
    needs = Needs([], [])
    for posting in postings:
        posting.add_to(needs)
    ledger = load(transaction, *needs)
    were_open = ledger.open_circuits()
    outcomes: list[Result | AuthzError] = []
    for posting in postings:
        try:
            outcomes.append(posting.apply(ledger))
        except AuthzError as error:
            outcomes.append(error)
    transaction.put_ledger(ledger)
    for key in were_open ^ ledger.open_circuits():
        state = "closed" if key in were_open else "opened"
        log.warning("the circuit for %s through %s has %s", *key, state)
    return outcomes


def load(transaction: Transaction, claims: Sequence[Claim], reports: Sequence[Report]) -> Ledger:
    """Locks the calls' tenants, and reads everything that the rules need for those calls."""
    # A report's event is read twice: first to learn which tenant to lock, and again under the
    # lock, because another process may have settled the event in between.
    unlocked = transaction.events({report.request.reservation_id for report in reports})
    tenants = {claim.token.tenant for claim in claims} | {event.tenant for event in unlocked}
    transaction.lock_tenants(tenants)
    events = transaction.events(event.reservation_id for event in unlocked)

    counters = {claim.counter_key for claim in claims}
    todays = {day_at(report.now).name for report in reports}
    for event in events:
        counters.update((day, event.tenant, event.capability) for day in (event.day, *todays))
    keys = {(claim.token.tenant, claim.key_hash) for claim in claims if claim.key_hash}
    circuits = {(c.case.request.capability, rung) for c in claims for rung in c.rungs or ()}
    circuits |= {(event.capability, rung) for event in events for rung, _ in event.offered}
    return Ledger(
        transaction.counters(counters),
        events + transaction.events_by_key(keys),
        _load_circuits(transaction, circuits, reports),
    )


def _load_circuits(
    transaction: Transaction, keys: set[CircuitKey], reports: Sequence[Report]
) -> dict[CircuitKey, Circuit]:
    """Every tenant shares the circuits, so they are locked only when one of them could change."""
    circuits = transaction.circuits(keys)
    statuses = {report.request.status for report in reports}
    statuses |= {each.status for report in reports for each in report.request.earlier_attempts}
    troubled = any(circuit.is_open or circuit.failures for circuit in circuits.values())
    if keys and (troubled or UsageStatus.UPSTREAM_ERROR in statuses):
        transaction.lock_circuits()
        return transaction.circuits(keys)
    return circuits
