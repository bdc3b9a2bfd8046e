"""What an Authority does unasked: reread its files, break stalls, and prune in small steps."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from authz.errors import Unavailable
from authz.loader import Loader
from authz.store.writer import Writer
from authz.tenants.budgets import SECONDS_A_DAY, day_at
from authz.tenants.usage import reservation_prefix

log = logging.getLogger("authz")

_REST_SECONDS = 0.5
_SECONDS_BETWEEN_STEPS = 0.05
_ROWS_A_STEP = 500


class Upkeep:
    def __init__(
        self, loader: Loader, writer: Writer, clock: Callable[[], float], retention_days: int
    ) -> None:
        self._loader, self._writer, self._clock = loader, writer, clock
        self._retention_days = retention_days
        self._pruned_until: float | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="authz-upkeep", daemon=True)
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
                self._loader.reload(self._clock())
                with suppress(Unavailable):  # which the writer has logged
                    more = self._prune()
            except Exception:
                log.exception("upkeep failed, and will be tried again")

    def _prune(self) -> bool:
        """Whole days go, so a day that is kept has every event that its counters count."""
        cutoff = (self._clock() // SECONDS_A_DAY - self._retention_days) * SECONDS_A_DAY
        if cutoff == self._pruned_until or cutoff <= 0 or self._writer.fault():
            return False
        before = reservation_prefix(cutoff), day_at(cutoff).name
        if self._writer.run(lambda transaction: transaction.prune(*before, _ROWS_A_STEP)):
            return True
        self._pruned_until = cutoff
        return False
