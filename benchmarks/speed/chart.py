"""Draws an SVG bar chart of the rates. They vary widely, so each path has its own scale."""

from collections.abc import Iterator, Sequence
from html import escape

from benchmarks.speed.comparisons import MAIN
from benchmarks.speed.measures import RATE
from benchmarks.speed.results import Result

# Mid tones on a transparent background are readable on both light and dark pages.
_TEXT, _OURS, _THEIRS = "#737d89", "#2f81f7", "#98a1ab"
_COLUMNS, _COLUMN_WIDTH, _LABEL_WIDTH, _LONGEST_BAR = 2, 400, 136, 172
_LINE, _GAP, _MARGIN = 19, 14, 12

Bars = dict[str, float]


def svg(results: Sequence[Result]) -> str:
    panels = list(_panels(results).items())
    top = _MARGIN + _LINE
    shapes = [_text(_MARGIN, top - 4, "Decisions a second. Each path has its own scale.")]
    for first in range(0, len(panels), _COLUMNS):
        row, top = panels[first : first + _COLUMNS], top + _GAP
        for column, (title, bars) in enumerate(row):
            shapes += _panel(_MARGIN + column * _COLUMN_WIDTH, top, title, bars)
        top += _LINE * (1 + max(len(bars) for _, bars in row))
    width, height = _COLUMNS * _COLUMN_WIDTH, top + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img" fill="{_TEXT}" font-size="13" '
            'font-family="system-ui, Helvetica, Arial, sans-serif">',
            "<title>Decisions a second</title>",
            *shapes,
            "</svg>\n",
        ]
    )


def _panels(results: Sequence[Result]) -> dict[str, Bars]:
    panels: dict[str, Bars] = {}
    for result in results:
        comparison = result.comparison
        if comparison.measure is RATE and comparison in MAIN:
            bars = panels.setdefault(comparison.path.replace("`", ""), {})
            bars[comparison.ours.name] = result.median_of(result.ours)
            bars[comparison.theirs.name] = result.median_of(result.theirs)
    return panels


def _panel(left: int, top: int, title: str, bars: Bars) -> Iterator[str]:
    yield _text(left, top + 12, title, ' font-weight="600"')
    for number, (name, rate) in enumerate(bars.items()):
        x, y = left + _LABEL_WIDTH, top + _LINE * (number + 1)
        length = max(1, round(_LONGEST_BAR * rate / max(bars.values())))
        colour = _THEIRS if number else _OURS
        yield _text(left, y + 11, name)
        yield f'<rect x="{x}" y="{y}" width="{length}" height="13" rx="2" fill="{colour}"/>'
        yield _text(x + length + 6, y + 11, f"{rate:,.0f}")


def _text(x: int, y: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}"{attributes}>{escape(words)}</text>'
