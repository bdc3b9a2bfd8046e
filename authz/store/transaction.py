"""What one write transaction can lock, get and put.

Locks are taken before what they protect is read, and in this order: tenants, then circuits.
A change of policy takes only its own.
"""

from collections.abc import Collection, Iterable

from msgspec.structs import astuple

from authz.ledger import CircuitKey, CounterKey, Ledger
from authz.policy import Change, Entry
from authz.providers.breakers import Circuit
from authz.store import rows
from authz.store.engine import Session, revision_in
from authz.tenants.budgets import Spend
from authz.tenants.usage import Event


class Transaction:
    def __init__(self, session: Session) -> None:
        self._session = session

    def probe(self, *, write: bool) -> None:
        if write:
            rows.put(self._session, rows.PROBES, [(0, 1)])
        self._revision()

    def lock_policy(self) -> int:
        """The policy's revision, which nobody else can now move."""
        self._session.lock(["policy"])
        return self._revision()

    def lock_tenants(self, tenants: Iterable[str]) -> None:
        self._session.lock(f"tenant {tenant}" for tenant in tenants)

    def lock_circuits(self) -> None:
        self._session.lock(["circuits"])

    def put_policy(self, change: Change, entries: Iterable[Entry]) -> None:
        rows.put(self._session, rows.CHANGES, [(change.revision, rows.to_json(change))])
        rows.put(
            self._session,
            rows.POLICY,
            (
                (kind, name, cluster, change.revision, document and rows.to_json(document))
                for kind, name, cluster, document in entries
            ),
        )

    def counters(self, keys: Collection[CounterKey]) -> dict[CounterKey, Spend]:
        found = rows.get(self._session, rows.COUNTERS, rows.COUNTERS.key, keys)
        return dict.fromkeys(keys, Spend()) | {row[:3]: Spend(*row[3:]) for row in found}

    def events(self, reservation_ids: Iterable[str]) -> list[Event]:
        keys = [(each,) for each in reservation_ids]
        found = rows.get(self._session, rows.EVENTS, rows.EVENTS.key, keys)
        return [rows.event_from_row(row) for row in found]

    def events_by_key(self, keys: Iterable[tuple[str, str]]) -> list[Event]:
        found = rows.get(self._session, rows.EVENTS, ("tenant", "key_hash"), keys)
        return [rows.event_from_row(row) for row in found]

    def circuits(self, keys: Iterable[CircuitKey]) -> dict[CircuitKey, Circuit]:
        found = rows.get(self._session, rows.CIRCUITS, rows.CIRCUITS.key, keys)
        return {row[:2]: Circuit(*row[2:]) for row in found}

    def put_ledger(self, ledger: Ledger) -> None:
        session = self._session
        circuits = ledger.changed_circuits.items()
        rows.put(session, rows.EVENTS, map(rows.event_to_row, ledger.changed_events.values()))
        rows.put(session, rows.COUNTERS, (k + v for k, v in ledger.changed_counters.items()))
        rows.put(session, rows.TOTALS, (k + v for k, v in ledger.added_totals.items()))
        rows.put(session, rows.CIRCUITS, (k + astuple(v) for k, v in circuits))

    def _revision(self) -> int:
        return revision_in(self._session)
