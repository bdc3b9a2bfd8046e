"""Makes calls that never repeat, for far less than it costs to serialise each."""

from collections.abc import Iterator, Sequence
from itertools import count, cycle

from benchmarks.speed.load.connection import Call

# Put this in a field. A number of the same length replaces it, so the encoding stays valid.
FRESH = "############"
_MARK, _numbers = FRESH.encode(), count(10 ** (len(FRESH) - 1))


def endlessly(calls: Sequence[Call]) -> Iterator[Call]:
    """Yields the calls in turn, over and over, with a new number wherever they have FRESH."""
    for call, marked in cycle((call, _MARK in call.body) for call in calls):
        if marked:
            call = Call(call.body.replace(_MARK, b"%d" % next(_numbers)), *call[1:])
        yield call
