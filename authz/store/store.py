"""What can be read without a lock: the policy, and pages and sums of the books."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import fspath
from typing import Any

import msgspec

from authz.files import FilePath
from authz.ledger import CircuitKey
from authz.policy import KINDS, Change, Entry
from authz.store import rows
from authz.store.engine import Engine, Row, revision_in
from authz.store.sqlite import SqliteEngine
from authz.store.transaction import Transaction
from authz.tenants.budgets import Spend
from authz.tenants.usage import Event, Share


def open_store(location: FilePath) -> "Store":
    return Store(SqliteEngine(fspath(location)))


class Store:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with self.engine.writing() as session:
            yield Transaction(session)

    def close(self) -> None:
        self.engine.close()

    def revision(self) -> int:
        """Counts the changes of policy. Usage does not move it."""
        with self.engine.reading() as session:
            return revision_in(session)

    def policy_since(self, revision: int) -> tuple[list[Entry], int]:
        """The entries changed since a revision, and the revision that they lead to."""
        found = self._select(rows.POLICY, {"revision > ?": revision})
        entries = [
            Entry(kind, name, cluster, document and msgspec.json.decode(document, type=KINDS[kind]))
            for kind, name, cluster, _, document in found
        ]
        return entries, max((row[3] for row in found), default=revision)

    def changes(self, after: int, limit: int) -> list[Change]:
        found = self._select(rows.CHANGES, {"revision > ?": after}, limit)
        return [msgspec.json.decode(document, type=Change) for _, document in found]

    def open_circuits(self) -> list[CircuitKey]:
        return self._read("select capability, provider from circuits where open_until is not null")

    def spent(
        self, day: str, tenant: str | None, after: tuple[str, ...], limit: int
    ) -> dict[tuple[str, str], Spend]:
        where = {"day = ?": day, "tenant = ?": tenant, "(tenant, capability) > (?, ?)": after}
        return {row[1:3]: Spend(*row[3:]) for row in self._select(rows.COUNTERS, where, limit)}

    def events(
        self,
        *,
        tenant: str | None,
        request_id: str | None,
        after: str,
        before: str | None,
        limit: int,
    ) -> list[Event]:
        where = {
            "request_id = ?": request_id,
            # The concatenation keeps the planner off the tenant's index when a better one applies.
            "tenant || '' = ?" if request_id else "tenant = ?": tenant,
            "reservation_id > ?": after,
            "reservation_id < ?": before,
        }
        return [rows.event_from_row(row) for row in self._select(rows.EVENTS, where, limit)]

    def totals(
        self,
        columns: Sequence[str],
        first_day: str,
        last_day: str,
        tenant: str | None,
        after: tuple[str, ...],
        limit: int,
    ) -> list[tuple[tuple[str, ...], Share]]:
        group = ", ".join(columns)
        where, parameters = _where(
            {
                "day between ? and ?": (first_day, last_day),
                "tenant = ?": tenant,
                f"({group}) > ({', '.join('?' * len(columns))})": after,
                # Settling can move all of a row's share to another provider.
                "(requests > 0 or units > 0 or cost_nanos > 0 or unreported > 0 "
                "or upstream_errors > ?)": 0,
            }
        )
        # Doubles are exact up to 2^53, and past it they round where integers would overflow.
        sums = ", ".join(f"sum(cast({column} as double precision))" for column in Share._fields)
        found = self._read(
            f"select {group}, {sums} from totals {where} group by {group} order by {group} limit ?",
            [*parameters, limit],
        )
        width = len(columns)
        return [(row[:width], Share(*map(int, row[width:]))) for row in found]

    def _select(
        self, table: rows.Table, conditions: dict[str, Any], limit: int | None = None
    ) -> list[Row]:
        where, parameters = _where(conditions)
        page = f"order by {', '.join(table.key)} limit {limit:d}" if limit else ""
        sql = f"select {', '.join(table.columns)} from {table.name} {where} {page}"
        return self._read(sql, parameters)

    def _read(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        with self.engine.reading() as session:
            return session.run(sql, parameters)


def _where(conditions: dict[str, Any]) -> tuple[str, list[object]]:
    """A clause of the conditions that have a value. A tuple fills several placeholders."""
    given = {sql: value for sql, value in conditions.items() if value not in (None, ())}
    parameters = [
        each for value in given.values() for each in (value if type(value) is tuple else [value])
    ]
    return "where " + " and ".join(given), parameters
