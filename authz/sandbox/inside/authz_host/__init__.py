"""What a sandboxed plugin imports, to call its host and to be called by it.

Arguments and results are JSON values. `authz_host.testing` stands in for the host in a test.
"""

import json
import os
import socket
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar

from .lanes import MOST_ERROR_LETTERS, Lane, encoded

__all__ = ["Decision", "Denied", "HostError", "call", "check", "expose", "serve"]

_Function = TypeVar("_Function", bound=Callable[..., object])
_IS_COROUTINE = 0x80  # inspect.CO_COROUTINE, without that slow import
_NO_HOST = "this plugin has no host; run it in a Worker, or test it with authz_host.testing"

_from_json = json.JSONDecoder().raw_decode  # faster than json.loads, which looks for spaces

_exposed: dict[str, Callable[..., object]] = {}
_call_seconds = float(os.environ.get("AUTHZ_HOST_SECONDS", 0))
# The host asks on the first lane, and answers on the others.
_lanes = [
    Lane(socket.socket(fileno=int(each))) for each in os.environ.get("AUTHZ_HOST_LANES", "").split()
]
_idle = deque(_lanes[1:])
_turns: SimpleQueue[None] = SimpleQueue()  # one for each idle lane; faster than a Semaphore
for _ in _idle:
    _turns.put(None)


class Decision:
    """The answer to `check`. It is falsy when denied."""

    def __init__(
        self, allowed: bool, reason: str, message: str, retry_after_seconds: int | None
    ) -> None:
        self.allowed, self.reason, self.message = allowed, reason, message
        self.retry_after_seconds = retry_after_seconds

    def __bool__(self) -> bool:
        return self.allowed

    def __repr__(self) -> str:
        return f"Decision({self.reason}: {self.message})"


class Denied(Exception):
    """The plugin may not make this call, so the host's function was not run."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(f"{decision.reason}: {decision.message}")
        self.decision = decision


class HostError(Exception):
    """The host's function failed or took too long. It may have done some of its work."""


def call(capability: str, /, **arguments: Any) -> Any:
    """Runs the function that the host offers for this capability, and returns its result.

    Raises Denied, HostError, ValueError for wrong arguments, and ConnectionError if nothing could
    be decided.
    """
    kind, value = _ask(encoded("call", capability, arguments))
    if kind == "result":
        return value
    raise Denied(Decision(**value)) if kind == "decision" else _ERRORS[kind](value)


def check(capability: str, **fields: Any) -> Decision:
    """Runs a Check as this plugin. The host supplies the broker, cluster, role, token and user.

    An estimate can only raise the charge.
    Raises ValueError for a malformed question, and ConnectionError if nothing was decided.
    """
    kind, value = _ask(encoded("check", capability, fields))
    if kind == "decision":
        return Decision(**value)
    raise ValueError(value) if kind == "invalid" else ConnectionError(value)


def expose(function: _Function) -> _Function:
    """Lets the host call this function by its name, once the plugin has called `serve`."""
    if getattr(getattr(function, "__code__", None), "co_flags", 0) & _IS_COROUTINE:
        raise TypeError(f"{function.__name__} is async; expose a function that calls asyncio.run")
    _exposed[function.__name__] = function
    return function


def serve() -> None:
    """Answers the host's calls, one at a time, until the plugin is stopped.

    Outside a sandbox it returns at once, so that a test can import the plugin.
    """
    while _lanes:
        _lanes[0].send(_answer(_lanes[0].receive()))


_ERRORS = {"invalid": ValueError, "unavailable": ConnectionError, "failed": HostError}


def _ask(question: bytes) -> Any:
    if not _lanes:
        raise ConnectionError(_NO_HOST)
    deadline = monotonic() + _call_seconds
    try:
        _turns.get(timeout=_call_seconds)
        # A lane that is still owed an answer would hold up the next call, so it is used last.
        lane, give_back = _idle.pop(), _idle.appendleft
        try:
            answer = lane.ask(question, deadline)
            give_back = _idle.append
            return _from_json(answer.decode())[0]
        finally:
            give_back(lane)
            _turns.put(None)
    except (Empty, TimeoutError):
        return "failed", f"the host did not answer in {_call_seconds:g} seconds"


def _answer(question: bytes) -> bytes:
    name, arguments, deadline_ms = _from_json(question.decode())[0]
    if monotonic() * 1000 > deadline_ms + 1:  # The host has given up, and may have tried again.
        return encoded("failed", "it was too late to begin")
    if name not in _exposed:
        return encoded("failed", f"it exposes only: {', '.join(_exposed) or 'nothing'}")
    try:
        return encoded("result", _exposed[name](**arguments))
    except Exception as error:
        import traceback

        traceback.print_exc()
        return encoded("failed", f"{type(error).__name__}: {error}"[:MOST_ERROR_LETTERS])
