"""Deletes old events and counters, a few at a time."""

from authz.scheduling.batch_queue import Blocked
from authz.store import rows
from authz.store.engine import Session
from authz.store.rows import Table
from authz.store.transaction import Transaction


def prune(transaction: Transaction, before_reservation: str, before_day: str, limit: int) -> int:
    """Deletes some old events or, once there are none, old counters. Returns how many."""
    if transaction.session.try_lock("pruning")():
        raise Blocked(" pruning")
    events = _delete_first(transaction.session, rows.EVENTS, before_reservation, limit)
    return events or _delete_first(transaction.session, rows.COUNTERS, before_day, limit)


def _delete_first(session: Session, table: Table, before: str, limit: int) -> int:
    """Deletes up to `limit` rows whose first key column is below `before`. Returns the count."""
    key = ", ".join(table.key)
    first = f"select {key} from {table.name} where {table.key[0]} < ? order by {key} limit ?"
    sql = f"delete from {table.name} where ({key}) in ({first}) returning 1"
    return len(session.run(sql, [before, limit]))
