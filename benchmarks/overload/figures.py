"""Words for the figures in the table."""

from math import inf

from benchmarks.markdown import Row
from benchmarks.speed.load.flows import Tally
from benchmarks.speed.measures import MEMORY
from tests.support.resources import peak_bytes
from tests.support.servers import Server


def row(load: str, through: str, measured: str, *tallies: Tally) -> Row:
    """`tallies` are the flows whose real rate is shown."""
    rates = " + ".join(f"{tally.rate:,.0f}" for tally in tallies)
    generator = f"{rates}/s, {tallies[0].generator_cores:.0%} CPU"
    if lag := max(tally.worst_lag for tally in tallies):
        generator += f", at most {milliseconds(lag)} late"
    return {"Load": load, "Through": through, "Measured": measured, "Generator": generator}


def milliseconds(seconds: float) -> str:
    if seconds == inf:
        return "failed"
    return f"{seconds * 1000:.1f} ms" if seconds < 0.01 else f"{seconds * 1000:,.0f} ms"


def outcomes(tally: Tally) -> str:
    return ", ".join(f"{count:,} {outcome}" for outcome, count in tally.outcomes.most_common())


def failures(tally: Tally, wanted: str) -> str:
    return f"{tally.sent - tally.outcomes[wanted]:,} of {tally.sent:,} failed"


def peak_memory(server: Server) -> str:
    return MEMORY.show(peak_bytes(server.process.pid))
