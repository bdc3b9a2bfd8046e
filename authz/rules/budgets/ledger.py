"""What one transaction has read and changed, held in memory until it commits."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import add, sub

from authz.rules.budgets.events import Event, Share
from authz.rules.budgets.limits import Spend
from authz.rules.providers.breakers import Circuit

CounterKey = tuple[str, str, str]  # day, tenant, capability
TotalKey = tuple[str, str, str, str, str]  # tenant, day, capability, provider, broker
CircuitKey = tuple[str, str]  # capability, provider

_NOTHING = Share(0, 0, 0, 0, 0)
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
        self.circuits = circuits
        for event in events:
            self._index(event)

        self.changed_counters: dict[CounterKey, Spend] = {}
        self.changed_events: dict[str, Event] = {}
        self.changed_circuits: dict[CircuitKey, Circuit] = {}
        self.added_totals: dict[TotalKey, tuple[int, ...]] = defaultdict(lambda: _NOTHING)

    def record(self, event: Event) -> None:
        """Charges a new event, or replaces an event's estimate with its settled amounts."""
        key = event.day, event.tenant, event.capability
        used = self.counters[key].plus(event.spend)
        if estimate := self.events.get(event.reservation_id):
            used = used.minus(estimate.spend)
            self._total(estimate, sub)
        self._total(event, add)
        self.counters[key] = self.changed_counters[key] = used
        self.changed_events[event.reservation_id] = event
        self._index(event)

    def circuit(self, capability: str, provider: str) -> Circuit:
        return self.circuits.get((capability, provider), _CLOSED)

    def open_circuits(self) -> set[CircuitKey]:
        return {key for key, circuit in self.circuits.items() if circuit.is_open}

    def move_circuit(self, capability: str, provider: str, circuit: Circuit) -> None:
        if circuit != self.circuit(capability, provider):
            key = capability, provider
            self.circuits[key] = self.changed_circuits[key] = circuit

    def _index(self, event: Event) -> None:
        self.events[event.reservation_id] = event
        if event.key_hash:
            self.events_by_key[event.tenant, event.key_hash] = event

    def _total(self, event: Event, combine: Callable[[int, int], int]) -> None:
        for provider, share in event.shares():
            key = event.tenant, event.day, event.capability, provider, event.broker_id
            self.added_totals[key] = tuple(map(combine, self.added_totals[key], share))
