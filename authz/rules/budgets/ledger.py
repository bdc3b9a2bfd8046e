"""What one transaction has read and changed, held in memory until it commits."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from authz.rules.budgets.events import Event, Share
from authz.rules.budgets.limits import Spend
from authz.rules.providers.breakers import Circuit

CounterKey = tuple[str, str, str]  # day, tenant, capability
TotalKey = tuple[str, str, str, str, str]  # tenant, day, capability, provider, broker
CircuitKey = tuple[str, str]  # capability, provider

_CLOSED = Circuit()


class Ledger:
    """Only `record` changes counters and totals, so they always equal the sum of their events."""

    def __init__(
        self,
        counters: dict[CounterKey, Spend],
        events: Iterable[Event],
        circuits: dict[CircuitKey, Circuit],
    ) -> None:
        # Reading a counter that was not loaded raises KeyError, rather than giving a fresh budget.
        self.counters = counters
        self.events: dict[str, Event] = {}
        self.events_by_key: dict[tuple[str, str], Event] = {}
        self.set_circuits(circuits)
        for event in events:
            self._index(event)

        self.changed_counters: dict[CounterKey, Spend] = {}
        self.changed_events: dict[str, Event] = {}
        self.changed_circuits: dict[CircuitKey, Circuit] = {}
        self._shares: dict[TotalKey, list[Sequence[int]]] = defaultdict(list)

    def record(self, event: Event) -> None:
        """Charges a new event, or replaces an event's estimate with its settled amounts."""
        key = event.day, event.tenant, event.capability
        used = self.counters[key].plus(event.spend)
        if estimate := self.events.get(event.reservation_id):
            used = used.minus(estimate.spend)
            for key_of_total, share in _shares_of(estimate):
                self._shares[key_of_total].append([-amount for amount in share])
        for key_of_total, share in _shares_of(event):
            self._shares[key_of_total].append(share)
        self.counters[key] = self.changed_counters[key] = used
        self.changed_events[event.reservation_id] = event
        self._index(event)

    def added_totals(self) -> dict[TotalKey, tuple[int, ...]]:
        """What the recorded events add to each daily total."""
        return {key: tuple(map(sum, zip(*each, strict=True))) for key, each in self._shares.items()}

    def set_circuits(self, circuits: dict[CircuitKey, Circuit]) -> None:
        self._circuits = circuits
        self.has_open_circuit = bool(self.open_circuits())  # It may stay true after one closes.

    def circuit(self, capability: str, provider: str) -> Circuit:
        return self._circuits.get((capability, provider), _CLOSED)

    def open_circuits(self) -> set[CircuitKey]:
        return {key for key, circuit in self._circuits.items() if circuit.is_open}

    def move_circuit(self, capability: str, provider: str, circuit: Circuit) -> None:
        if circuit != self.circuit(capability, provider):
            key = capability, provider
            self._circuits[key] = self.changed_circuits[key] = circuit
            self.has_open_circuit |= circuit.is_open

    def _index(self, event: Event) -> None:
        self.events[event.reservation_id] = event
        if event.key_hash:
            self.events_by_key[event.tenant, event.key_hash] = event


def _shares_of(event: Event) -> list[tuple[TotalKey, Share]]:
    tenant, day, capability = event.tenant, event.day, event.capability
    return [
        ((tenant, day, capability, name, event.broker_id), each) for name, each in event.shares()
    ]
