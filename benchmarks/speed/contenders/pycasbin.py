"""pycasbin's FastEnforcer, indexed by broker and role. The plain Enforcer tries every rule."""

from collections.abc import Iterator
from contextlib import contextmanager

import casbin

from benchmarks.speed.load.in_process import asking
from benchmarks.speed.processes import scratch
from benchmarks.speed.rounds import Run
from benchmarks.speed.workload import ROLES, WITHHELD, Question

_MODEL = """
[request_definition]
r = broker, role, capability
[policy_definition]
p = broker, role, pattern
[policy_effect]
e = some(where (p.eft == allow))
[matchers]
m = r.broker == p.broker && r.role == p.role && keyMatch(r.capability, p.pattern)"""
# This text extends the matcher. `g` links a broker to each capability that it may not use.
_CONSENT = """ && !g(r.broker, r.capability)
[role_definition]
g = _, _"""

_ROLE_RULES = [
    f"p, {broker}, {role}, {pattern}"
    for broker in WITHHELD
    for role, patterns in ROLES.items()
    for pattern in patterns
]
_CONSENT_RULES = [f"g, {broker}, {name}" for broker, names in WITHHELD.items() for name in names]


@contextmanager
def role_check() -> Iterator[Run]:
    yield asking(_enforcer(_MODEL, _ROLE_RULES).enforce, Question.role_allows)


@contextmanager
def role_and_consent_check() -> Iterator[Run]:
    enforcer = _enforcer(_MODEL + _CONSENT, _ROLE_RULES + _CONSENT_RULES)
    yield asking(enforcer.enforce, Question.allowed)


def _enforcer(model: str, rules: list[str]) -> casbin.FastEnforcer:
    with scratch() as folder:
        model_file, policy_file = folder / "model.conf", folder / "policy.csv"
        model_file.write_text(model)
        policy_file.write_text("\n".join(rules))
        return casbin.FastEnforcer(str(model_file), str(policy_file), cache_key_order=[0, 1])
