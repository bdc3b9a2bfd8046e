"""Settles a reservation: a Usage report replaces the estimate with what the call really spent."""

from authz.errors import InvalidArgument, NotFound
from authz.rules.budgets.events import Event, Settlement, UsageRequest, UsageStatus, settled
from authz.rules.budgets.ledger import Ledger
from authz.rules.budgets.limits import CEILING, Allowance
from authz.rules.budgets.windows import day_at
from authz.rules.policy.config import Config
from authz.rules.policy.snapshot import Snapshot


def settle(report: UsageRequest, ledger: Ledger, snapshot: Snapshot, now: float) -> Settlement:
    event = ledger.events.get(report.reservation_id)
    if event is None:
        raise NotFound("reservation_id is not known; it may be older than the retention period")
    duplicate = event.status is not None
    if not duplicate:
        actual = settled(event, report, snapshot.config.providers)
        used = ledger.counters[event.day, event.tenant, event.capability]
        if max(used.plus(actual.spend).minus(event.spend)) > CEILING:
            raise InvalidArgument.at("units", "or cost_usd is more than a day's counter can hold")
        ledger.record(actual)
        _move_circuits(actual, ledger, snapshot.config, now)

    today, tenant = day_at(now), snapshot.tenants.get(event.tenant)
    allowance = tenant.allowance(event.capability, now) if tenant else Allowance()
    used = ledger.counters[today.name, event.tenant, event.capability]
    return Settlement(duplicate, allowance.remaining(used, today))


def _move_circuits(event: Event, ledger: Ledger, config: Config, now: float) -> None:
    earlier = [(each.provider, each.status) for each in event.earlier_attempts]
    attempts = (*earlier, (event.provider, event.status))
    for provider, epoch in event.offered:
        circuit = ledger.circuit(event.capability, provider)
        for status in (status for tried, status in attempts if tried == provider):
            if circuit.epoch == epoch and status is UsageStatus.UPSTREAM_ERROR:
                circuit = circuit.after_failure(event.tenant, now, config.breakers)
            elif circuit.epoch == epoch and status is UsageStatus.OK:
                circuit = circuit.after_success()
        if circuit.epoch == epoch:
            circuit = circuit.after_no_verdict(event.admitted_at)
        ledger.move_circuit(event.capability, provider, circuit)
