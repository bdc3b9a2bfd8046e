"""Reads and writes events, which live in two tables.

A commit writes a new or changed event to `recent_events`, which is small. Folding later moves it to
`events`, which has the indexes, and adds it to the totals. Until then its recent row is the true
one. Each read is one statement over both tables, so it cannot miss an event that is being moved.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import chain

from authz.rules.budgets.events import Event
from authz.store import rows
from authz.store.engine import Row, Session, WritingSession
from authz.store.event_rows import from_row, id_of, is_reservation_id, to_row

_COLUMNS = ", ".join(rows.EVENTS.columns)
IS_CURRENT = "not exists (select 1 from recent_events where recent_events.id = events.id)"


def put(session: WritingSession, events: Iterable[Event]) -> None:
    rows.put(session, rows.RECENT_EVENTS, map(to_row, events))


def by_id(session: Session, reservation_ids: Iterable[str]) -> list[Event]:
    return _having(session, "id", map(id_of, filter(is_reservation_id, reservation_ids)))


def by_key(session: Session, key_hashes: Iterable[str]) -> list[Event]:
    return _having(session, "key_hash", map(bytes.fromhex, key_hashes))


def page(session: Session, conditions: rows.Conditions, limit: int) -> list[Event]:
    where, parameters = rows.where(conditions)
    first = f"order by id limit {limit:d}"
    sql = (
        f"select * from (select {_COLUMNS} from recent_events {where} {first}) as recent union all "
        f"select * from (select {_COLUMNS} from events {where} and {IS_CURRENT} {first}) as folded "
        f"{first}"
    )
    return list(map(from_row, session.run(sql, parameters * 2)))


def leased(session: Session, tenant: str, now: float) -> list[tuple[str, str]]:
    """The reservation id and the capability of each of the tenant's calls that holds a slot."""
    holding = "select id, capability from {} where tenant = ? and lease_end > ?"
    sql = f"{holding.format('recent_events')} union all {holding.format('events')} and {IS_CURRENT}"
    return [("res_" + id_.hex(), name) for id_, name in session.run(sql, [tenant, now] * 2)]


def _having(session: Session, column: str, values: Iterable[bytes]) -> list[Event]:
    found: list[Row] = []
    for chunk in rows.chunks((value,) for value in values):
        found += session.run(_lookup(column, len(chunk)), [*chain.from_iterable(chunk)] * 2)
    return list(map(from_row, found))


@lru_cache(maxsize=256)
def _lookup(column: str, count: int) -> str:
    where = f"where {column} in ({rows.placeholders(count)})"
    return (
        f"select {_COLUMNS} from recent_events {where} union all "
        f"select {_COLUMNS} from events {where} and {IS_CURRENT}"
    )
