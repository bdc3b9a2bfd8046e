"""Limits how many requests are being read at once, which bounds the memory that gRPC buffers.

gRPC takes in a whole message once it is asked for one, and does not say its size beforehand. Until
then, flow control holds the sender back. A small request has already arrived when it is asked for,
so it holds a slot for only an instant. Only large or half-sent requests make others wait.

A few slots are shared. When they are full, each connection can still have one slot of its own, so
one connection's slow calls do not delay another's.
"""

import threading
from collections import OrderedDict, deque
from time import monotonic
from typing import Protocol

from .calls import RECEIVE_SECONDS

_SHARED_SLOTS = 16
_OWN_SLOTS = 32
_MOST_WAITING = 1024  # Each has up to 64 KiB buffered.
# When there are no slots left for new connections, a request has this long to arrive.
_CROWDED_SECONDS = 0.1


class Reader(Protocol):
    def read(self) -> None:
        """Starts reading. `release` follows when the read ends, for any reason."""

    def peer(self) -> object:
        """Identifies the connection."""

    def cancel(self) -> None:
        """Ends the call as UNAVAILABLE. Any thread may call this."""


class ReadSlots:
    """Only the serving thread may call `acquire` and `release`."""

    def __init__(self) -> None:
        self._shared: dict[Reader, float] = {}  # each with the time when it began
        self._own: dict[Reader, tuple[float, object]] = {}  # and with its connection
        self._served: set[object] = set()  # the connections that have a slot of their own
        self._waiting: OrderedDict[object, deque[Reader]] = OrderedDict()
        self._waiting_count = 0
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="authz-read-slots", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def acquire(self, call: Reader) -> None:
        if len(self._shared) < _SHARED_SLOTS:
            self._shared[call] = monotonic()
            call.read()
            return
        peer = call.peer()
        self._waiting.setdefault(peer, deque()).append(call)
        self._waiting_count += 1
        if peer not in self._served and not self._give_own_slot(peer):
            self._cancel_crowding(most=1)
        if self._waiting_count > _MOST_WAITING:
            shed = self._next_of(peer if len(self._waiting.get(peer, ())) > 1 else self._first())
            shed.cancel()
            shed.read()  # The read fails at once, which ends the call's task.

    def release(self, call: Reader) -> bool:
        """Returns whether any other request is being read."""
        if self._shared.pop(call, None) is not None:
            if self._waiting:
                self.acquire(self._next_of(self._first()))
        elif slot := self._own.pop(call, None):
            self._served.remove(slot[1])
            if slot[1] in self._waiting:
                self._waiting.move_to_end(slot[1], last=False)
            # The newest connection goes first, because it is the least likely to be stalled.
            for peer in reversed(self._waiting):
                if peer not in self._served:
                    self._give_own_slot(peer)
                    break
        return bool(self._shared)

    def _give_own_slot(self, peer: object) -> bool:
        if len(self._own) >= _OWN_SLOTS:
            return False
        call = self._next_of(peer)
        self._own[call] = monotonic(), peer
        self._served.add(peer)
        call.read()
        return True

    def _first(self) -> object:
        return next(iter(self._waiting))

    def _next_of(self, peer: object) -> Reader:
        call = self._waiting[peer].popleft()
        self._waiting_count -= 1
        if not self._waiting[peer]:
            del self._waiting[peer]
        return call

    def _cancel_crowding(self, most: int) -> None:
        too_old = monotonic() - _CROWDED_SECONDS
        for call, (began, _) in list(self._own.items())[:most]:
            if began < too_old:
                call.cancel()

    def _watch(self) -> None:
        while not self._closed.wait(_CROWDED_SECONDS):
            self._cancel_stalled()

    def _cancel_stalled(self) -> None:
        if len(self._own) >= _OWN_SLOTS and self._waiting:
            self._cancel_crowding(most=_OWN_SLOTS)
        too_old = monotonic() - RECEIVE_SECONDS
        own = {call: began for call, (began, _) in self._own.copy().items()}
        for call, began in (self._shared | own).items():
            if began < too_old:
                call.cancel()
