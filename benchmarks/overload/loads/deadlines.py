"""Metered Checks at a multiple of capacity, each with a deadline of 200 ms."""

import time
from collections.abc import Iterator
from statistics import fmean

from authz.client import Client
from benchmarks.markdown import Row
from benchmarks.overload.deployment import BUSY, Setup, metered
from benchmarks.overload.doors import ALLOWED, Door, Fields
from benchmarks.overload.figures import outcomes, row
from benchmarks.speed.contenders.deployment import KEY
from benchmarks.speed.load import flows
from benchmarks.speed.load.generator import IN_FLIGHT
from benchmarks.speed.rounds import WrongAnswer
from tests.support.servers import Server

_DEADLINE_SECONDS = 0.2
_CROWD, _CROWD_CONNECTIONS = 4000, (4, 40)
_WARM_UP_SECONDS, _CAPACITY_SECONDS = 0.5, 2
_ROUNDS, _TURN_SECONDS = 3, 0.5
# For two seconds after an overload, the HTTP port still sheds any Check that a pause has delayed.
_MOST_SHED_AFTER_OVERLOAD = 0.1
_SETTLING_SECONDS, _MOST_SETTLING_STEPS = 0.3, 30


def beyond_capacity(door: Door, setup: Setup) -> Iterator[Row]:
    """The host's speed drifts within seconds, so capacity and overload take turns."""
    check, seconds = metered(BUSY), setup.seconds / 2
    with setup.server() as server:
        capacity = capacity_of(door, server, check)
        charged = _charges(server)
        for multiple in setup.multiples:
            total, capacities, unloaded = flows.Tally(_ROUNDS * seconds), [capacity], 0
            for _ in range(_ROUNDS):
                flow = door.flow(server, check, _DEADLINE_SECONDS, rate=multiple * capacity)
                (tally,) = flows.run([flow], seconds)
                total.add(tally)
                calm = _closed_loop(door, server, check, _TURN_SECONDS, _MOST_SHED_AFTER_OVERLOAD)
                capacities.append(capacity := calm.outcomes[ALLOWED] / calm.seconds)
                unloaded += calm.outcomes[ALLOWED]
            earlier, charged = charged, _charges(server)
            charges, answered = charged - earlier - unloaded, total.outcomes[ALLOWED]
            rate, usual = answered / total.seconds, fmean(capacities)
            yield row(
                f"Metered Checks at {multiple:g} times capacity, 200 ms deadline",
                door.title,
                f"**{rate / usual:.0%}** of capacity answered in time "
                f"({rate:,.0f} of {usual:,.0f}/s); "
                f"**{(charges - answered) / max(1, charges):.1%}** of {charges:,} charges "
                f"unanswered; {outcomes(total)}",
                total,
            )


def crowd(door: Door, setup: Setup) -> Iterator[Row]:
    """Each call that is refused starts another at once, so fast refusals raise the load."""
    with setup.server() as server:
        capacity = capacity_of(door, server, metered(BUSY))
        for count in _CROWD_CONNECTIONS:
            pace = {"in_flight": _CROWD, "connections": count}
            flow = door.flow(server, metered(BUSY), _DEADLINE_SECONDS, **pace)
            (tally,) = flows.run([flow], setup.seconds)
            rate = tally.outcomes[ALLOWED] / tally.seconds
            yield row(
                f"{_CROWD:,} metered Checks in flight on {count} connections, 200 ms deadline",
                door.title,
                f"**{rate / capacity:.0%}** of capacity answered in time "
                f"({rate:,.0f} of {capacity:,.0f}/s); {outcomes(tally)}",
                tally,
            )


def capacity_of(door: Door, server: Server, check: Fields) -> float:
    _closed_loop(door, server, check, _WARM_UP_SECONDS)
    return _closed_loop(door, server, check, _CAPACITY_SECONDS).rate


def _closed_loop(
    door: Door, server: Server, check: Fields, seconds: float, most_shed: float = 0
) -> flows.Tally:
    (tally,) = flows.run([door.flow(server, check, deadline=5, in_flight=IN_FLIGHT)], seconds)
    if tally.outcomes[ALLOWED] < (1 - most_shed) * tally.sent:
        raise WrongAnswer(f"with only {IN_FLIGHT} calls in flight: {outcomes(tally)}")
    return tally


def _charges(server: Server) -> int:
    """The tenant's charges in the store, once the server has worked through its backlog."""
    earlier = None
    with Client(server.address, key=KEY, timeout=20) as client:
        for _ in range(_MOST_SETTLING_STEPS):
            # The range starts yesterday, in case the run crosses midnight.
            yesterday = time.strftime("%Y-%m-%d", time.gmtime(time.time() - 86_400))
            days = client.usage_summary(tenant=BUSY, start_day=yesterday)
            if (count := sum(each.requests for each in days)) == earlier:
                return count
            earlier = count
            time.sleep(_SETTLING_SECONDS)
    raise WrongAnswer("the server is still charging, long after the load ended")
