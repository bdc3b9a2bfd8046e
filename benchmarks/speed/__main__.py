"""The command line. The report goes to standard output, and progress to standard error."""

import signal
from pathlib import Path

import click

from benchmarks.speed import chart, machine, report, results
from benchmarks.speed.comparisons import COMPARISONS
from benchmarks.speed.processes import ALL_CORES
from benchmarks.speed.rounds import WrongAnswer

_NAMES = list(dict.fromkeys(comparison.name for comparison in COMPARISONS))
# A run must finish before authz closes its connections, after about 30 seconds.
_SECONDS = click.FloatRange(0.1, 20)


def _names(context: click.Context, option: click.Parameter, given: str | None) -> list[str]:
    if given is None:
        return _NAMES
    return [click.Choice(_NAMES).convert(name, option, context) for name in given.split(",")]


@click.command(context_settings={"show_default": True})
@click.option("--only", metavar="NAME,...", callback=_names, help=f"Of {', '.join(_NAMES)}.")
@click.option("--rounds", type=click.IntRange(1), default=5, help="Turns for each contender.")
@click.option("--seconds", type=_SECONDS, default=1, help="The length of a turn.")
@click.option(
    "--chart",
    "chart_file",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.svg",
    help="Also draw the decisions a second.",
)
def main(only: list[str], rounds: int, seconds: float, chart_file: Path | None) -> None:
    """Compare the speed of authz with its peers', which benchmarks/install-peers installs."""
    if len(ALL_CORES) < 2:
        raise click.ClickException("the server and the load generator each need a core")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    hardware = machine.describe(with_postgres="postgres" in only)
    try:
        measured = results.run([each for each in COMPARISONS if each.name in only], rounds, seconds)
    except WrongAnswer as error:
        raise click.ClickException(str(error)) from None
    paragraphs = [*report.tables(measured), hardware, report.method(measured, rounds, seconds)]
    click.echo("\n\n".join(paragraphs))
    if chart_file:
        chart_file.write_text(chart.svg(measured))


if __name__ == "__main__":
    main()
