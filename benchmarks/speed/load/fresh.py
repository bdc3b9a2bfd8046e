"""Makes calls that never repeat, for far less than it costs to serialise each."""

from itertools import count

from benchmarks.speed.load.connection import Call

# Put this in a field. A number of the same length replaces it, so the encoding stays valid.
FRESH = "############"
_MARK, _numbers = FRESH.encode(), count(10 ** (len(FRESH) - 1))


def freshened(call: Call) -> Call:
    if _MARK not in call.body:
        return call
    return Call(call.body.replace(_MARK, b"%d" % next(_numbers)), call.expected, call.half_sent)
