"""`authz limits`: how full today's budgets are."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import click

from authz import LimitStatus, paginate
from authz.client import Client

from .options import with_server
from .output import Output, Styled, dollars, formatted

_BAR_WIDTH = 10


class _Gauge(NamedTuple):
    status: LimitStatus
    used: float
    limit: float | None
    show: Callable[[Any], str]
    unit: str

    @property
    def fullness(self) -> float:
        if self.limit is None:
            return -1
        return self.used / self.limit if self.limit else 1

    def row(self) -> tuple[object, ...]:
        names = self.status.tenant, self.status.capability
        if self.limit is None:
            return *names, Styled("no limit", "dim"), "", f"{self.show(self.used)}{self.unit}"
        # The bar is rounded down, so that only an exhausted budget looks full.
        filled, full = min(int(self.fullness * _BAR_WIDTH), _BAR_WIDTH), self.fullness
        style = "red" if full >= 1 else "yellow" if full >= 0.8 else "green"
        bar = Styled("█" * filled + "░" * (_BAR_WIDTH - filled), style)
        amounts = f"{self.show(self.used)} of {self.show(self.limit)}{self.unit}"
        return *names, bar, f"{int(full * 100)}%", amounts


def _gauges(status: LimitStatus) -> list[_Gauge]:
    budgets = (
        _Gauge(status, status.requests_used, status.requests_day, formatted, " requests"),
        _Gauge(status, status.units_used, status.units_day, formatted, " units"),
        _Gauge(status, status.cost_usd_used, status.cost_usd_day, dollars, ""),
    )
    return [each for each in budgets if each.limit is not None] or [budgets[0]]


@click.command()
@click.option("--tenant", help="Show only this tenant.")
@with_server
def limits(client: Client, out: Output, tenant: str | None) -> None:
    """Show today's budgets, fullest first."""
    statuses = list(paginate(client.limits_status, tenant=tenant))
    statuses.sort(key=lambda status: -max(each.fullness for each in _gauges(status)))
    if out.as_json({"limits": statuses}):
        return
    gauges = sorted((each for s in statuses for each in _gauges(s)), key=lambda g: -g.fullness)
    out.table(
        ["Tenant", "Capability", "Budget", "Full", "Used"],
        (each.row() for each in gauges),
        numbers=["Full"],
        prose=["Used"],
        empty="There are no budgets: no active token has a scope.",
    )
    if statuses:
        resets_at = statuses[0].resets_at
        hours, minutes = divmod(
            max(int((resets_at - datetime.now(UTC)).total_seconds()), 0) // 60, 60
        )
        out.line()
        out.line("All budgets reset at", resets_at, f"(in {hours} h {minutes} min)")
