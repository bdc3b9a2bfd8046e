"""Money is counted in whole nano-dollars, so that sums are exact."""

_NANOS_A_DOLLAR = 10**9


def to_nanos(dollars: float) -> int:
    return round(dollars * _NANOS_A_DOLLAR)


def to_dollars(nanos: float) -> float:
    return nanos / _NANOS_A_DOLLAR
