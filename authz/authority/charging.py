"""One group commit: lock and load what its calls need, let the rules decide, store the result."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from authz.errors import AuthzError
from authz.rules.budgets.events import UsageRequest, UsageStatus
from authz.rules.budgets.ledger import CircuitKey, Ledger
from authz.rules.budgets.windows import day_at
from authz.rules.pipeline import reserve
from authz.rules.pipeline.reserve import Claim
from authz.rules.pipeline.settle import settle
from authz.rules.policy.snapshot import Snapshot
from authz.rules.providers.breakers import Circuit
from authz.store import Transaction

log = logging.getLogger("authz")


class Report(NamedTuple):
    request: UsageRequest
    snapshot: Snapshot
    now: float


def post(transaction: Transaction, items: list[list[Claim] | Report]) -> list[Any]:
    """For each item, its decisions, its settlement or its error."""
    claims = [claim for item in items if isinstance(item, list) for claim in item]
    reports = [item for item in items if isinstance(item, Report)]
    ledger = load(transaction, claims, reports)
    were_open = ledger.open_circuits()
    outcomes: list[Any] = []
    for item in items:
        try:
            if isinstance(item, Report):
                outcomes.append(settle(item.request, ledger, item.snapshot, item.now))
            else:
                outcomes.append(reserve.reserve(item, ledger))
        except AuthzError as error:  # The rules raise before they change anything.
            outcomes.append(error)
    transaction.put_ledger(ledger)
    for key in were_open ^ ledger.open_circuits():
        state = "closed" if key in were_open else "opened"
        log.warning("the circuit for %s through %s has %s", *key, state)
    return outcomes


def load(transaction: Transaction, claims: Sequence[Claim], reports: Sequence[Report]) -> Ledger:
    # An event names the tenant to lock, and may be settled elsewhere before the lock is ours.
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
    """Circuits are shared by every tenant, so they are locked only when one could move."""
    circuits = transaction.circuits(keys)
    statuses = {report.request.status for report in reports}
    statuses |= {each.status for report in reports for each in report.request.earlier_attempts}
    troubled = any(circuit.is_open or circuit.failures for circuit in circuits.values())
    if keys and (troubled or UsageStatus.UPSTREAM_ERROR in statuses):
        transaction.lock_circuits()
        return transaction.circuits(keys)
    return circuits
