"""What commands print. Whatever others wrote stays text, in a terminal and in a spreadsheet."""

import csv
import json
import re
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from enum import Enum
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import click
import msgspec

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

OK, NO, ERROR = 0, 1, 2

_FORMULA = re.compile(r"(?:^|(?<=;))(?=\s*[-=+@])")
_NARROWEST_PROSE = 16
_UNFOLDED_WIDTH = 10_000


class Styled(NamedTuple):
    text: object
    style: str


def inert(text: str) -> str:
    """With escape sequences, line breaks and direction marks spelled out."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shown(value: object) -> str:
    if isinstance(value, Enum):
        return value.name.lower().replace("_", " ")
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}Z"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, list | tuple):
        return ", ".join(map(shown, value))
    return "" if value is None else inert(str(value))


def dollars(amount: float) -> str:
    """Cents, or as many places as a small amount needs."""
    text = f"${amount:,.2f}" if amount >= 1 else f"${amount:.9f}".rstrip("0")
    return text.ljust(len("$0.00"), "0")


def aligned_dollars(amounts: Sequence[float]) -> list[str]:
    """With the same number of places in all, so that a column can be read down."""
    places = max((len(dollars(amount).partition(".")[2]) for amount in amounts), default=0)
    return [f"${amount:,.{min(places, 4)}f}" for amount in amounts]


class Output:
    def __init__(self, wants_json: bool) -> None:
        self.wants_json = wants_json

    def as_json(self, value: object) -> bool:
        """Print `value` if JSON was asked for, and say whether it was."""
        if self.wants_json:
            click.echo(json.dumps(msgspec.to_builtins(value), indent=2))
        return self.wants_json

    def line(self, *parts: object) -> None:
        from rich.text import Text

        self._console.print(Text(" ").join(map(_text, parts)))

    def note(self, text: str) -> None:
        """For people, even while the output is piped."""
        click.echo(inert(text), err=True)

    def table(
        self,
        headings: Sequence[str],
        rows: Iterable[Sequence[object]],
        *,
        numbers: Collection[str] = (),
        prose: Collection[str] = (),
        empty: str = "",
    ) -> None:
        """Columns of `prose` are wrapped before any other, so that ids can be copied whole."""
        from rich.table import Table

        cells = list(rows)
        if not cells:
            return self.line(empty) if empty else None
        roomy = self.room_beside(headings, cells, but=prose) >= _NARROWEST_PROSE * len(prose)
        table = Table(
            box=None,
            pad_edge=False,
            show_header=bool("".join(headings).strip()),
            header_style="bold",
        )
        for heading in headings:
            table.add_column(
                heading,
                justify="right" if heading in numbers else "left",
                overflow="fold",
                no_wrap=heading in numbers or (roomy and heading not in prose),
            )
        for row in cells:
            table.add_row(*map(_text, row))
        with self._console.capture() as captured:
            self._console.print(table)
        return click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))

    def room_beside(
        self, headings: Sequence[str], rows: Sequence[Sequence[object]], but: Collection[str] = ()
    ) -> int:
        """The width that these columns leave for others."""
        columns = (column for column in zip(headings, *rows, strict=True) if column[0] not in but)
        used = sum(2 + max(_text(cell).cell_len for cell in column) for column in columns)
        return self._console.width - used

    def facts(self, facts: dict[str, object]) -> None:
        self.table(
            ["", " "], ((Styled(k, "dim"), v) for k, v in facts.items() if shown(v)), prose=[" "]
        )

    def csv(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        writer = csv.writer(sys.stdout)
        writer.writerow(headings)
        writer.writerows(map(_cell, row) for row in rows)

    @cached_property
    def _console(self) -> "Console":
        from rich.console import Console  # Slow to import, and `serve` has no use for it.

        return Console(width=None if sys.stdout.isatty() else _UNFOLDED_WIDTH, highlight=False)


def _text(value: object) -> "Text":
    from rich.text import Text

    return Text(shown(value.text), value.style) if isinstance(value, Styled) else Text(shown(value))


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.9f}".rstrip("0").rstrip(".")
    if not isinstance(value, str):
        return value
    # A spreadsheet would run it as a formula, also after a `;` where that is the separator.
    return _FORMULA.sub("'", inert(value))


def with_output(command: Callable[..., int | None]) -> Callable[..., None]:
    """Adds --json, hands the command an Output, and exits with what it returns."""

    @click.option("--json", "wants_json", is_flag=True, help="Print JSON.")
    @wraps(command)
    def run(wants_json: bool, **arguments: Any) -> None:
        sys.exit(command(out=Output(wants_json), **arguments) or OK)

    return run
