"""Calls a plugin's functions. Whatever the plugin answers is untrusted."""

from collections.abc import Callable, Mapping
from threading import TIMEOUT_MAX, Lock
from time import monotonic
from typing import Any

import msgspec

from authz.errors import InvalidArgument
from authz.sandbox.inside.authz_host.lanes import MOST_ERROR_LETTERS, Lane, TooLarge, encoded

_decode_answer = msgspec.json.Decoder(tuple[str, Any]).decode


class PluginError(Exception):
    """The plugin failed a call, and not its host. The text may be the plugin's own."""


class PluginTimeout(PluginError, TimeoutError):
    """The plugin did not answer in time. If it had begun the call, it goes on with it."""


class PluginEnded(PluginError):
    """The plugin has exited or was stopped, so no later call can succeed."""


class Caller:
    """Sends the host's calls to the plugin, one at a time. Threads may share it."""

    def __init__(self, lane: Lane, end: Callable[[str], str], outage: Callable[[], object]) -> None:
        """`end` stops the plugin for a reason, unless it has ended, and describes its ending.

        `outage` gives the error that keeps the plugin paused, or None.
        """
        self._lane, self._end, self._outage, self._turn = lane, end, outage, Lock()

    def call(self, function: str, arguments: Mapping[str, Any], seconds: float) -> Any:
        if not (isinstance(seconds, (int, float)) and 0 < seconds <= TIMEOUT_MAX):
            raise InvalidArgument.at("timeout", "must be a positive number of seconds")
        deadline = monotonic() + seconds
        try:
            question = encoded(str(function), arguments, int(deadline * 1000))
        except (TypeError, ValueError) as error:
            raise InvalidArgument.at("arguments", f"must be JSON values: {error}") from None
        try:
            kind, value = _decode_answer(self._ask(question, seconds, deadline))
        except TimeoutError:
            cause = "it may be busy, or not in authz_host.serve()"
            if outage := self._outage():
                cause = f"it is paused, because its grants cannot be confirmed: {outage}"
            message = f"the plugin did not answer {function} in {seconds:g} s; {cause}"
            raise PluginTimeout(message) from None
        except (OSError, TooLarge) as error:
            fault = "closed its channel" if isinstance(error, OSError) else f"broke a rule: {error}"
            ending = self._end(f"it {fault}")
            raise PluginEnded(f"the plugin did not answer {function}: {ending}") from None
        except (msgspec.DecodeError, ValueError, RecursionError):
            kind, value = "failed", "its answer is not valid JSON"
        if kind == "result":
            return value
        text = repr(value[:MOST_ERROR_LETTERS])[1:-1] if isinstance(value, str) else "no cause"
        raise PluginError(f"the plugin's {function} failed: {text}")

    def _ask(self, question: bytes, seconds: float, deadline: float) -> bytes:
        if not self._turn.acquire(timeout=seconds):
            raise TimeoutError
        try:
            return self._lane.ask(question, deadline)
        finally:
            self._turn.release()
