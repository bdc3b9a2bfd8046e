"""Formats the Markdown tables that every benchmark prints."""

from collections.abc import Callable, Sequence

Row = dict[str, str]


def spread(by_round: Sequence[float], show: Callable[[float], str]) -> str:
    return f"{show(min(by_round))} to {show(max(by_round))}"


def table(rows: Sequence[Row]) -> str:
    """Pads the columns, so that the table is also readable in a terminal."""
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in rows[0]}
    headings = {name: name for name in widths}
    rule = {name: "-" * width for name, width in widths.items()}
    return "\n".join(
        "| " + " | ".join(row[name].ljust(width) for name, width in widths.items()) + " |"
        for row in (headings, rule, *rows)
    )
