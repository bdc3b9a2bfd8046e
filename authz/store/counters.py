"""Reads and writes the counters. Every kind of budget is one row of the same table."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import msgspec

from authz.rules.budgets.counters import TENANT, Counter, CounterKey, counts_every_call
from authz.rules.budgets.limits import Spend, scopes_of
from authz.rules.budgets.windows import SECONDS_A_DAY, period_at
from authz.store import rows
from authz.store.engine import Row, Session, WritingSession

# A counter over many capabilities or days stops here, to fit 64 bits. No limit is nearly as high.
_MOST = 2**62
_MOST_REMEMBERED = 50_000
_DAYS_OF_HISTORY = 7
_TENANTS_IN_A_SAMPLE = 1000
# The counter of one capability for one day, which every call has.
IS_DAY_COUNTER = (
    "span = 'day' and subject = 'tenant' and subject_id = '' "
    "and substr(scope, length(scope)) <> '*'"
)
# Where each field is in a row of `rows.COUNTERS`.
_TENANT, _PERIOD_END, _SCOPE, _SUBJECT_ID, _LEASES = 0, 1, 4, 5, 12
_KEY, _USED, _HELD = slice(6), slice(6, 9), slice(9, 12)

_decode_leases = msgspec.msgpack.Decoder(dict[float, int]).decode


def read(
    session: Session,
    keys: Collection[CounterKey],
    if_stored: Iterable[CounterKey] = (),
    remembered: dict[CounterKey, Counter | None] | None = None,
) -> dict[CounterKey, Counter]:
    """Returns a counter for each of `keys`, and for each of `if_stored` that has a row.

    The counters still have their expired leases, so pass them to `end_leases`.

    `remembered` is a cache, in which None means that a key has no row. The cache shares its
    counters with the caller, so a caller that changes a counter must also store it.
    """
    known = {} if remembered is None else remembered
    if len(known) > _MOST_REMEMBERED:
        known.clear()
    wanted = {*keys, *if_stored}
    unknown = [key for key in wanted if key not in known]
    stored = rows.get(session, rows.COUNTERS, rows.COUNTERS.key, unknown)
    found = {row[_KEY]: row for row in stored}
    known |= {key: _from_row(found[key]) if key in found else None for key in unknown}
    new = {key: Counter() for key in keys if not known[key]}
    _add_earlier_calls(session, new)
    known |= new
    return {key: counter for key in wanted if (counter := known[key])}


def end_leases(counters: dict[CounterKey, Counter], now: float) -> dict[CounterKey, Counter]:
    for counter in counters.values():
        if counter.leases:
            counter.set_leases(counter.leases, now)
    return counters


def put(session: WritingSession, counters: Mapping[CounterKey, Counter]) -> None:
    rows.put(session, rows.COUNTERS, [_to_row(key, each) for key, each in counters.items()])


def usual_spend(session: Session, days: Collection[CounterKey]) -> dict[CounterKey, Spend]:
    """Guesses what a call will spend, for the tenant and capability of each day's counter.

    The guess is the mean of the tenant's reported calls, or else of a sample of all tenants' calls.
    Units and cost each come from the latest day that spent any, because a day of failures says
    nothing about what a call costs.
    """
    earlier = [
        day._replace(period_end=day.period_end - back * SECONDS_A_DAY)
        for day in days
        for back in range(_DAYS_OF_HISTORY)
    ]
    own = defaultdict(list)
    for row in rows.get(session, rows.COUNTERS, rows.COUNTERS.key, earlier):
        own[row[_TENANT], row[_SCOPE]].append(row)
    everyone: dict[tuple[str, int], list[int]] = {}
    usual = {}
    for day in days:
        means, shared = _latest_means(own[day.tenant, day.scope]), (day.scope, day.period_end)
        if not all(means) and shared not in everyone:
            everyone[shared] = _latest_means(_sample(session, day))
        usual[day] = Spend(1, *(mean or everyone[shared][at] for at, mean in enumerate(means)))
    return usual


def fullest_subjects(
    session: Session, budgets: Iterable[tuple[CounterKey, int]], now: float
) -> dict[tuple[CounterKey, int], str]:
    """Finds the user or broker that has used most of each budget.

    A budget is given as a counter's key and the index of a measure in a Spend.
    """
    same = " and ".join(f"{column} = ?" for column in rows.COUNTERS.key[:-1])
    fullest = dict.fromkeys(budgets, "")
    # One statement asks about many budgets.
    for chunk in rows.chunks(each for each in fullest if each[0].period_end):
        queries = (
            f"coalesce((select subject_id from counters where {same} "
            f"order by {Spend._fields[place]} desc, subject_id limit 1), '')"
            for _, place in chunk
        )
        parameters = [value for key, _ in chunk for value in key[:-1]]
        (found,) = session.run(f"select {', '.join(queries)}", parameters)
        fullest.update(zip(chunk, found, strict=True))
    # The stored number of slots includes leases that have ended since.
    slots = {key[:-1] for key, _ in fullest if not key.period_end}
    live = rows.get(
        session, rows.COUNTERS, rows.COUNTERS.key[:-1], slots, {"leased_until > ?": now}
    )

    def rank(row: Row) -> tuple[int, str]:
        leases = _decode_leases(row[_LEASES])
        return -sum(count for end, count in leases.items() if end > now), row[_SUBJECT_ID]

    for row in sorted(live, key=rank, reverse=True):
        fullest[CounterKey._make((*row[:_SUBJECT_ID], "")), 0] = row[_SUBJECT_ID]
    return fullest


def _add_earlier_calls(session: Session, new: dict[CounterKey, Counter]) -> None:
    """Starts each new monthly or wildcard counter at the sum of the daily counters it covers."""
    spanning = defaultdict(list)
    for key in new:
        is_wider = key.span != "day" or key.scope.endswith("*")
        if is_wider and counts_every_call(key.subject, key.span, key.subject_id):
            period = period_at(key.span, key.period_end - 1)
            for end in range(period.end, period.start, -SECONDS_A_DAY):
                spanning[key.tenant, end].append(key)
    by = rows.COUNTERS.key[:4]
    for row in rows.get(session, rows.COUNTERS, by, [(*day, TENANT, "day") for day in spanning]):
        if row[_SCOPE].endswith("*") or row[_SUBJECT_ID]:
            continue  # Its calls are also in a capability's own counter.
        for key in spanning[row[_TENANT], row[_PERIOD_END]]:
            if key.scope in scopes_of(row[_SCOPE]):
                new[key].add(row[_USED], row[_HELD])


def _sample(session: Session, day: CounterKey) -> list[Row]:
    return session.run(
        f"select {', '.join(rows.COUNTERS.columns)} from counters "
        "where span = 'day' and subject = 'tenant' and scope = ? and period_end between ? and ? "
        f"order by period_end desc limit {_TENANTS_IN_A_SAMPLE}",
        [day.scope, day.period_end - (_DAYS_OF_HISTORY - 1) * SECONDS_A_DAY, day.period_end],
    )


def _latest_means(day_rows: list[Row]) -> list[int]:
    """The mean units and mean cost of reported calls, whose amounts are `used` less `held`."""
    reported: dict[int, list[int]] = defaultdict(lambda: [0, 0, 0])
    for row in day_rows:
        used, held = row[_USED], row[_HELD]
        if used[0] > held[0]:  # At least one request was reported.
            for place in range(3):
                reported[row[_PERIOD_END]][place] += used[place] - held[place]
    days = [reported[end] for end in sorted(reported, reverse=True)]
    # -(-a // b) divides and rounds up. day[0] is the number of requests.
    return [next((-(-day[at] // day[0]) for day in days if day[at]), 0) for at in (1, 2)]


def _from_row(row: Row) -> Counter:
    return Counter(
        list(row[_USED]), list(row[_HELD]), row[_LEASES] and _decode_leases(row[_LEASES])
    )


def _to_row(key: CounterKey, counter: Counter) -> Row:
    amounts = *counter.used, *counter.held
    if max(amounts) > _MOST:
        amounts = tuple(min(amount, _MOST) for amount in amounts)
    if leases := counter.leases:
        return *key, *amounts, msgspec.msgpack.encode(leases), max(leases)
    return *key, *amounts, None, 0
