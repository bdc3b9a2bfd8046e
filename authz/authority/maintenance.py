"""The background thread that reloads files, times out hung connections and prunes old usage."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from authz.authority.policy_sync import PolicySync
from authz.errors import Unavailable
from authz.rules.budgets.events import reservation_prefix
from authz.rules.budgets.windows import SECONDS_A_DAY, day_at
from authz.store.pruning import prune
from authz.store.writer import Writer

log = logging.getLogger("authz")

_REST_SECONDS = 0.5
_SECONDS_BETWEEN_STEPS = 0.05
_ROWS_A_STEP = 500


class Maintenance:
    def __init__(
        self, policy: PolicySync, writer: Writer, clock: Callable[[], float], retention_days: int
    ) -> None:
        self._policy, self._writer, self._clock = policy, writer, clock
        self._retention_days = retention_days
        self._pruned_until: float | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="authz-maintenance", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        more = False
        while not self._closing.wait(_SECONDS_BETWEEN_STEPS if more else _REST_SECONDS):
            more = False
            try:
                self._writer.break_stalls()
                self._policy.reload(self._clock())
                with suppress(Unavailable):  # The writer has logged the outage.
                    more = self._prune()
            except Exception:
                log.exception("maintenance failed, and will be tried again")

    def _prune(self) -> bool:
        """Deletes a few old rows, and returns whether there may be more.

        Only whole days are pruned, so the counters of a day that is kept match its events.
        """
        cutoff = (self._clock() // SECONDS_A_DAY - self._retention_days) * SECONDS_A_DAY
        if cutoff == self._pruned_until or cutoff <= 0 or self._writer.fault():
            return False
        before = reservation_prefix(cutoff), day_at(cutoff).name
        if self._writer.run(lambda transaction: prune(transaction, *before, _ROWS_A_STEP)):
            return True
        self._pruned_until = cutoff
        return False
