"""authz in process."""

from collections.abc import Iterator
from contextlib import contextmanager

from authz import Authority, PermissionRegistry
from benchmarks.speed.contenders.deployment import METERED, prepare
from benchmarks.speed.load.in_process import asking, charging
from benchmarks.speed.processes import scratch
from benchmarks.speed.rounds import Run
from benchmarks.speed.workload import MANIFEST, REFUSED, Question


@contextmanager
def registry_check() -> Iterator[Run]:
    registry = PermissionRegistry()
    for broker_id in REFUSED:
        registry.register(broker_id, MANIFEST["role_defs"])
    yield asking(registry.check, Question.role_allows)


@contextmanager
def authority_check() -> Iterator[Run]:
    """Uses a database file, so that each check asks the store whether the policy has changed."""
    with scratch() as folder, Authority(**prepare(folder)) as authority:

        def check(broker_id: str, role: str, capability: str) -> bool:
            return authority.check(broker_id=broker_id, role=role, capability=capability).allowed

        yield asking(check, Question.allowed)


@contextmanager
def metered_check() -> Iterator[Run]:
    with scratch() as folder, Authority(**prepare(folder)) as authority:
        yield charging(lambda: authority.check(**METERED).reservation_id is not None)
