"""Sums of the daily totals, one page at a time, at a cost that follows the page's size."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from authz.rules.budgets.events import Share
from authz.store import rows
from authz.store.engine import Session

Sum = tuple[tuple[str, ...], Share]

_MOST_LEADS = 256
# Doubles are exact up to 2^53, and past it they round where integers would overflow.
_SUMS = [f"sum(cast({column} as double precision))" for column in Share._fields]


class SummaryQuery(NamedTuple):
    columns: Sequence[str]
    first_day: str
    last_day: str
    tenant: str | None
    after: tuple[str, ...]


def in_page_order(columns: Sequence[str]) -> list[str]:
    """Each once, behind one that an index leads with. Otherwise every page would be a scan."""
    table = _smallest_with(columns)
    any_will_do = table is rows.DAY_TOTALS or columns[0] == "day"
    return list(dict.fromkeys(columns if any_will_do else [table.key[0], *columns]))


def _smallest_with(columns: Iterable[str]) -> rows.Table:
    needed = set(columns)
    return next(each for each in rows.ALL_TOTALS if needed <= set(each.key))


def page_of_sums(session: Session, query: SummaryQuery, limit: int) -> list[Sum]:
    table = rows.TOTALS if query.tenant else _smallest_with(query.columns)
    if query.tenant or table is rows.DAY_TOTALS:
        return _sums(session, table, query, {"tenant = ?": query.tenant}, limit)
    # A database would sum every group before it sorted them, so it is given a few at a time.
    found: list[Sum] = []
    for leads in _leads(session, table, query):
        among = {f"{query.columns[0]} in ({', '.join('?' * len(leads))})": leads}
        found += _sums(session, table, query, among, limit - len(found))
        if len(found) == limit:
            break
    return found


def _leads(session: Session, table: rows.Table, query: SummaryQuery) -> Iterator[tuple[str, ...]]:
    """The values of the first column, in order and in growing batches, by hopping on its index."""
    lead, start, count = query.columns[0], (*query.after, "")[0], 1
    if lead == "day":
        start = max(start, query.first_day)
    hop = (
        f"with recursive leads (found) as (select min({lead}) from {table.name} where {lead} >= ? "
        f"union all select (select min({lead}) from {table.name} where {lead} > found) "
        "from leads where found is not null) select found from leads limit ?"
    )
    while True:
        found = [value for (value,) in session.run(hop, [start, count + 1]) if value is not None]
        if not found or (lead == "day" and found[0] > query.last_day):
            return
        yield tuple(found[:count])
        if len(found) <= count:
            return
        start, count = found[count], min(2 * count, _MOST_LEADS)


def _sums(
    session: Session, table: rows.Table, query: SummaryQuery, only: rows.Conditions, limit: int
) -> list[Sum]:
    group, width = ", ".join(query.columns), len(query.columns)
    where, parameters = rows.where(
        {
            **only,
            "day between ? and ?": (query.first_day, query.last_day),
            f"({group}) > ({', '.join('?' * width)})": query.after,
        }
    )
    found = session.run(
        f"select {group}, {', '.join(_SUMS)} from {table.name} {where} group by {group} "
        # Settling can move all of a group's share to another provider.
        f"having {' + '.join(_SUMS)} > 0 order by {group} limit ?",
        [*parameters, limit],
    )
    return [(row[:width], Share(*map(int, row[width:]))) for row in found]
