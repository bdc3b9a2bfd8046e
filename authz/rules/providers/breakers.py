"""Circuit breakers, one for each provider and capability.

    closed --- `failures` upstream errors in a row ---> open, once `min_tenants` tenants had one
    open ----- a call is admitted after the cool-down -> open, and that call is the probe
    open ----- the probe succeeds --------------------> closed
    open ----- the probe fails -----------------------> open, for another cool-down
    open ----- the probe is unused or inconclusive ---> open, and the next call is the probe

Every transition starts a new epoch. A call records the epoch in which it was admitted, and its
Usage report counts only while that epoch is current. So a late report, or one from an expired
probe, cannot change the circuit, and ordering reports needs no comparison of machines' clocks.
"""

from typing import Annotated

from authz.values.fields import number_up_to, whole_number_up_to
from authz.values.records import Record


class Breakers(Record):
    failures: Annotated[int, whole_number_up_to(10**6, least=1)] = 5
    cooldown_seconds: Annotated[float, number_up_to(10**6, least=1)] = 30
    min_tenants: Annotated[int, whole_number_up_to(100, least=1)] = 1


class Circuit(Record):
    epoch: int = 0
    failures: int = 0
    open_until: float | None = None
    tenants: tuple[str, ...] = ()  # those in the run of failures, up to `min_tenants` of them

    @property
    def is_open(self) -> bool:
        return self.open_until is not None

    def admits(self, now: float) -> bool:
        return self.open_until is None or self.open_until <= now

    def after_admission(self, now: float, breakers: Breakers) -> "Circuit":
        """Makes the admitted call the probe of an open circuit, and blocks others for a cool-down.

        If the probe is never reported, another call becomes the probe after that cool-down.
        """
        return self._opened(now, breakers) if self.is_open else self

    def after_success(self) -> "Circuit":
        return Circuit(self.epoch + 1 if self.is_open else self.epoch)

    def after_failure(self, tenant: str, now: float, breakers: Breakers) -> "Circuit":
        # An older server ends a run of failures without clearing its tenants.
        earlier = self.tenants if self.failures else ()
        tenants = tuple(dict.fromkeys((*earlier, tenant)))[: breakers.min_tenants]
        enough = self.failures + 1 >= breakers.failures and len(tenants) == breakers.min_tenants
        if self.is_open or enough:
            return self._opened(now, breakers)
        return Circuit(self.epoch, self.failures + 1, tenants=tenants)

    def after_no_verdict(self, admitted_at: float) -> "Circuit":
        """Gives back the probe that a call took at `admitted_at`, so the next call can have it."""
        return Circuit(self.epoch + 1, open_until=admitted_at) if self.is_open else self

    def _opened(self, now: float, breakers: Breakers) -> "Circuit":
        return Circuit(self.epoch + 1, open_until=now + breakers.cooldown_seconds)
