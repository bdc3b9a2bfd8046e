"""Deletes old events and counters, a few at a time.

Only whole days are pruned, so the counters of a day that is kept match its events.
"""

from collections.abc import Callable
from typing import NamedTuple

from authz.rules.budgets.events import reservation_prefix
from authz.rules.budgets.windows import SECONDS_A_DAY, day_at
from authz.scheduling.batch_queue import Blocked
from authz.store import rows
from authz.store.calendar import Calendar
from authz.store.engine import Session
from authz.store.transaction import Transaction

_ROWS_A_STEP = 500
# The tables in the order of pruning, each with how its first key column spells a time.
_PRUNED: tuple[tuple[rows.Table, Callable[[float], str]], ...] = (
    (rows.EVENTS, reservation_prefix),
    (rows.COUNTERS, lambda moment: day_at(moment).name),
)


class Pruning(NamedTuple):
    now: float
    retention_days: int

    def note_time(self, transaction: Transaction) -> Calendar:
        session = transaction.session
        if session.try_lock("pruning")():
            raise Blocked(" pruning")
        stored = Calendar.stored(session)
        if (calendar := self._updated(stored, session)) != stored:
            calendar.save(session)
        return calendar

    def step(self, transaction: Transaction) -> bool:
        """Deletes some old events or, once there are none, old counters. False means none left."""
        deletion = self._next_deletion(self.note_time(transaction), transaction.session)
        if deletion:
            transaction.session.write(*deletion)
        return deletion is not None

    def is_due(self, session: Session) -> bool:
        calendar = self._updated(Calendar.stored(session), session)
        return self._next_deletion(calendar, session) is not None

    def _updated(self, stored: Calendar | None, session: Session) -> Calendar:
        calendar = stored or Calendar.from_events(session, self.now)
        return calendar.after_reading(self.now).without_ended_holds(self.retention_days)

    def _next_deletion(self, calendar: Calendar, session: Session) -> tuple[str, list[str]] | None:
        for table, spell in _PRUNED:
            key, first = ", ".join(table.key), table.key[0]
            oldest = (
                f"select {key} from {table.name} where {first} >= ? and {first} < ? "
                f"order by {key} limit"
            )
            for days in calendar.expired_days(self.retention_days):
                span = [spell(day * SECONDS_A_DAY) for day in (days.start, days.stop)]
                if session.run(f"{oldest} 1", span):
                    some = f"{oldest} {_ROWS_A_STEP}"
                    return f"delete from {table.name} where ({key}) in ({some})", span
        return None
