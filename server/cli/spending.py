"""`authz limits` and `authz usage`: who is spending what."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from math import ceil
from typing import Any, NamedTuple

import click

from authz import LimitStatus, UsageEvent, UsageRow
from authz.client import Client
from authz.requests import GROUPINGS

from .options import every, listed, with_server
from .output import Output, Styled, dollars, shown

_BAR_WIDTH = 10
_TREND_WIDTH = 10
_SPARKS = "·▁▂▃▄▅▆▇█"
_AMOUNTS = ("requests", "units", "cost_usd", "unreported", "upstream_errors")
_DAY = click.DateTime(["%Y-%m-%d"])

_tenant = click.option("--tenant", help="Only this tenant.")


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
        # Rounded down, so that only a spent budget looks full.
        filled, full = min(int(self.fullness * _BAR_WIDTH), _BAR_WIDTH), self.fullness
        style = "red" if full >= 1 else "yellow" if full >= 0.8 else "green"
        bar = Styled("█" * filled + "░" * (_BAR_WIDTH - filled), style)
        amounts = f"{self.show(self.used)} of {self.show(self.limit)}{self.unit}"
        return *names, bar, f"{int(full * 100)}%", amounts


def _gauges(status: LimitStatus) -> list[_Gauge]:
    budgets = (
        _Gauge(status, status.requests_used, status.requests_day, shown, " requests"),
        _Gauge(status, status.units_used, status.units_day, shown, " units"),
        _Gauge(status, status.cost_usd_used, status.cost_usd_day, dollars, ""),
    )
    return [each for each in budgets if each.limit is not None] or [budgets[0]]


@click.command()
@_tenant
@with_server
def limits(client: Client, out: Output, tenant: str | None) -> None:
    """Show today's budgets, fullest first."""
    statuses = list(every(client.limits_status, tenant=tenant))
    statuses.sort(key=lambda status: -max(each.fullness for each in _gauges(status)))
    if out.as_json({"limits": statuses}):
        return
    gauges = sorted((each for s in statuses for each in _gauges(s)), key=lambda g: -g.fullness)
    out.table(
        ["Tenant", "Capability", "Budget", "Full", "Used"],
        (each.row() for each in gauges),
        numbers=["Full"],
        prose=["Used"],
        empty="There are no budgets: no live token has a scope.",
    )
    if statuses:
        resets_at = statuses[0].resets_at
        hours, minutes = divmod(
            max(int((resets_at - datetime.now(UTC)).total_seconds()), 0) // 60, 60
        )
        out.line()
        out.line("All reset at", resets_at, f"(in {hours} h {minutes} min)")


@click.command()
@_tenant
@click.option(
    "--by",
    multiple=True,
    callback=listed,
    default=["tenant,capability"],
    help=f"Any of {', '.join(GROUPINGS)}.",
)
@click.option("--days", type=click.IntRange(1, 36500), default=7, help="How many days to sum.")
@click.option("--since", type=_DAY, metavar="DAY", help="The first day, in UTC, instead of --days.")
@click.option("--until", type=_DAY, metavar="DAY", help="The last day; today if absent.")
@click.option("--request-id", help="Follow one request across its provider attempts.")
@click.option("--csv", "wants_csv", is_flag=True, help="Print CSV.")
@with_server
def usage(
    client: Client,
    out: Output,
    tenant: str | None,
    by: list[str],
    days: int,
    since: datetime | None,
    until: datetime | None,
    request_id: str | None,
    wants_csv: bool,
) -> None:
    """Show who spent what, dearest first, with a daily trend."""
    if wants_csv and out.wants_json:
        raise click.UsageError("choose --csv or --json")
    if not by or set(by) - set(GROUPINGS):
        raise click.UsageError(f"--by takes any of {', '.join(GROUPINGS)}")
    if request_id is not None:
        events = list(every(client.list_usage_events, tenant=tenant, request_id=request_id or "-"))
        return _show_request(out, events, wants_csv)

    last = (until or datetime.now(UTC)).date()
    first = since.date() if since else date.fromordinal(max(last.toordinal() - days + 1, 1))
    span = {"tenant": tenant, "start_day": first.isoformat(), "end_day": last.isoformat()}
    columns = ["broker_id" if each == "broker" else each for each in dict.fromkeys(by)]
    rows = list(every(client.usage_summary, group_by=by, **span))
    if by[0] != "day":
        rows.sort(key=lambda row: (-row.cost_usd, -row.requests))
    if out.as_json({"rows": rows}):
        return None
    if wants_csv:
        return out.csv([*columns, *_AMOUNTS], (_values(row, [*columns, *_AMOUNTS]) for row in rows))

    if "day" in by:
        most = max((row.requests for row in rows), default=0) or 1
        trends = ["█" * ceil(_TREND_WIDTH * row.requests / most) for row in rows]
    else:
        daily = defaultdict(list)
        for row in every(client.usage_summary, group_by=[*by, "day"], **span):
            daily[_values(row, columns)].append(row)
        trends = [_sparkline(daily[_values(row, columns)], first, last) for row in rows]
    amounts = ["Requests", "Units", "Cost", "Errors"]
    out.table(
        [*(each.capitalize() for each in dict.fromkeys(by)), *amounts, "Trend"],
        (
            (
                *(name or "-" for name in _values(row, columns)),
                *(row.requests, row.units, dollars(row.cost_usd), row.upstream_errors, trend),
            )
            for row, trend in zip(rows, trends, strict=True)
        ),
        numbers=amounts,
        empty="Nothing was spent.",
    )
    unreported = sum(row.unreported for row in rows)
    out.line()
    estimated = f" Unreported, and so at their estimates: {unreported:,}." if unreported else ""
    return out.line(f"{first} to {last}, UTC.{estimated}")


def _values(row: UsageRow, columns: Sequence[str]) -> tuple[object, ...]:
    return tuple(getattr(row, column) for column in columns)


def _sparkline(days: list[UsageRow], first: date, last: date) -> str:
    """Requests over time. A long span has several days to a cell, counted back from its end."""
    span = last - first + timedelta(days=1)
    days_a_cell = ceil(span.days / _TREND_WIDTH)
    cells = [0] * ceil(span.days / days_a_cell)
    for row in days:
        cells[-1 - (last - date.fromisoformat(str(row.day))).days // days_a_cell] += row.requests
    top = max(cells) or 1
    return "".join(_SPARKS[ceil((len(_SPARKS) - 1) * cell / top)] for cell in cells)


def _attempts(event: UsageEvent) -> Iterator[tuple[str, str, int, float, float | None]]:
    """Each try at a provider. The event's own amounts include the earlier ones'."""
    units, cost = event.units, event.cost_usd
    for each in event.earlier_attempts:
        units, cost = units - (each.units or 0), round(cost - (each.cost_usd or 0), 9)
        yield (
            each.provider,
            shown(each.status),
            each.units or 0,
            each.cost_usd or 0.0,
            each.latency_ms,
        )
    status = shown(event.status) if event.reported else "unreported"
    yield event.provider, status, units, cost, event.latency_ms


def _show_request(out: Output, events: list[UsageEvent], wants_csv: bool) -> None:
    if out.as_json({"events": events}):
        return
    if wants_csv:
        about = ("admitted_at", "tenant", "capability", "reservation_id")
        rows = ((*(getattr(e, name) for name in about), *a) for e in events for a in _attempts(e))
        out.csv([*about, "provider", "status", "units", "cost_usd", "latency_ms"], rows)
        return
    if not events:
        out.line("No admitted call has that id. For a denial, see `authz explain --request-id`.")
    for event in events:
        through = f"through {event.broker_id}" if event.broker_id else ""
        out.line(event.admitted_at, event.tenant, Styled(event.capability, "bold"), through)
        out.table(
            ["Provider", "Status", "Units", "Cost", "Took"],
            (
                (
                    provider or "-",
                    status,
                    units,
                    dollars(cost),
                    "" if ms is None else f"{ms:,.0f} ms",
                )
                for provider, status, units, cost, ms in _attempts(event)
            ),
            numbers=["Units", "Cost", "Took"],
        )
