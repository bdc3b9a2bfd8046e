"""Stops a forgotten `await` from allowing a request: a bare coroutine is always true."""

import sys
from collections.abc import Coroutine, Generator
from types import CoroutineType
from typing import Any


class PendingDecision:
    """Wraps a coroutine, and behaves like it in every way except as a truth value."""

    # Frameworks use `inspect.iscoroutine` to decide whether to await, and it reads this.
    __class__ = CoroutineType  # type: ignore[assignment]

    def __init__(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._coroutine = coroutine
        self.send = coroutine.send  # A task calls this at every step, and `__getattr__` is slow.

    def __bool__(self) -> bool:
        # In newer Pythons, the repr of a Task tests its coroutine, and a repr must not raise.
        if sys._getframe(1).f_globals.get("__name__") == "asyncio.base_tasks":
            return True
        raise TypeError("this call of an AsyncClient has decided nothing yet; await it")

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)
