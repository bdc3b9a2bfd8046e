"""The list of comparisons: each names two contenders and the figure to compare."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks.speed.contenders import (
    authz_library,
    authz_served,
    cerbos,
    do_nothing,
    envoy,
    opa,
    pycasbin,
    redis_limits,
)
from benchmarks.speed.load.generator import ONE_CALL
from benchmarks.speed.measures import GAINED_P50, GAINED_P99, MEMORY, P99, RATE, Measure
from benchmarks.speed.rounds import Contender


class Comparison(NamedTuple):
    name: str  # for --only
    path: str
    ours: Contender
    theirs: Contender
    target: float | None = None
    measure: Measure = RATE


_authz: Callable[..., Contender] = partial(Contender, "authz")

_CHECK = _authz(authz_served.check)
_CERBOS = Contender("Cerbos", cerbos.check)
_NOTHING = Contender("do-nothing handler", do_nothing.check)
_UNGUARDED = Contender("Envoy alone", envoy.unguarded)

COMPARISONS = (
    Comparison("check", "Unary Check, role and consent", _CHECK, _NOTHING, 0.85),
    Comparison("cerbos", "Unary Check, role and consent", _CHECK, _CERBOS, 1),
    Comparison(
        "p99",
        "The same, p99 with one call in flight",
        _authz(partial(authz_served.check, ONE_CALL)),
        Contender("Cerbos", partial(cerbos.check, ONE_CALL)),
        target=1,
        measure=P99,
    ),
    Comparison(
        "batch",
        "BatchCheck of 50",
        _authz(authz_served.batch_check),
        Contender("Cerbos", cerbos.batch_check),
        target=5,
    ),
    Comparison(
        "http",
        "`POST /v1/check`",
        _authz(authz_served.http_check),
        Contender("OPA", opa.check),
        target=1.2,
    ),
    Comparison(
        "metered",
        "Metered Check on SQLite, one hot tenant",
        _authz(authz_served.metered_check),
        _NOTHING,
        target=0.55,
    ),
    Comparison(
        "postgres",
        "Metered Check on PostgreSQL, one hot tenant",
        _authz(authz_served.metered_check_on_postgres),
        _NOTHING,
        target=0.35,
    ),
    Comparison(
        "metered-batch",
        "Metered BatchCheck of 50 on SQLite",
        _authz(authz_served.metered_batch_check),
        _NOTHING,
        target=3,
    ),
    Comparison(
        "registry",
        "`PermissionRegistry.check` in process",
        _authz(authz_library.registry_check),
        Contender("pycasbin", pycasbin.role_check),
        target=100,
    ),
    Comparison(
        "authority",
        "`Authority.check`, role and consent, in process",
        _authz(authz_library.authority_check),
        Contender("pycasbin", pycasbin.role_and_consent_check),
        target=8,
    ),
    *(
        Comparison("envoy", f"Through Envoy, {kind}, {rank}", ours, _UNGUARDED, measure=measure)
        for kind, ours in (("role", _authz(envoy.tokenless)), ("metered", _authz(envoy.metered)))
        for rank, measure in (("p50", GAINED_P50), ("p99", GAINED_P99))
    ),
    Comparison(
        "workers",
        "Unary Check with two workers",
        _authz(partial(authz_served.unpinned_check, workers=2)),
        Contender("one worker", partial(authz_served.unpinned_check, workers=1)),
    ),
    Comparison("memory", "Resident memory under unary load", _CHECK, _CERBOS, measure=MEMORY),
    Comparison(
        "counter",
        "Metered `Authority.check` in process, on SQLite",
        _authz(authz_library.metered_check),
        Contender("`limits` on Redis", redis_limits.hit),
    ),
)
