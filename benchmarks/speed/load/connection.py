"""The interface that each protocol implements for the load generators. Nothing here blocks."""

import socket
import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

OK = "OK"
CLOSED = "connection closed"
# Closing with a reset skips TIME_WAIT, in which a heavy load would use up the local ports.
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_LARGEST_WRITE = 256 * 1024  # so that a large body does not hold up other connections


class Call(NamedTuple):
    body: bytes
    expected: Sequence[bool] = ()
    half_sent: bool = False  # The headers are sent, and the body never is.


class Reply(NamedTuple):
    call: Call
    began: float
    status: str  # OK, or what went wrong, such as "UNAVAILABLE", "HTTP 503" or CLOSED
    body: bytes = b""


class Connection(ABC):
    """A connection to a port on loopback. A `Poller` does its reading and writing."""

    multiplexed: ClassVar[bool]

    def __init__(self, port: int) -> None:
        self.socket = socket.socket()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self.socket.setblocking(False)
        self.socket.connect_ex(("127.0.0.1", port))  # A failure shows at the first read.
        self.takes_calls = True
        self.finished = False  # Nothing more will be sent or received.
        self._unsent = memoryview(b"")

    @abstractmethod
    def start(self, call: Call, began: float) -> int:
        """Queues a call whose latency and deadline count from `began`, and returns its number."""

    @abstractmethod
    def cancel(self, number: int) -> bool:
        """Gives up on a call, and tells the server. Returns False if the call had already ended."""

    def write(self) -> bool:
        """Writes once, and returns whether there is more to write."""
        self._unsent = self._unsent or memoryview(self._next_bytes())
        if self._unsent:
            try:
                sent = self.socket.send(self._unsent[:_LARGEST_WRITE])
            except BlockingIOError:
                return True
            except OSError:  # The next read finds any last reply, and then the end.
                return False
            self._unsent = self._unsent[sent:] or memoryview(self._next_bytes())
        return bool(self._unsent)

    def read(self) -> list[Reply]:
        """Reads once, and returns the calls that have now ended."""
        try:
            data = self.socket.recv(65536)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        if data:
            return self._replies_in(data)
        self._finish()
        return [Reply(call, began, CLOSED) for call, began in self._abandon()]

    def _finish(self) -> None:
        self.takes_calls, self.finished = False, True

    @abstractmethod
    def _next_bytes(self) -> bytes: ...

    @abstractmethod
    def _replies_in(self, data: bytes) -> list[Reply]: ...

    @abstractmethod
    def _abandon(self) -> list[tuple[Call, float]]:
        """Forgets the open calls, and returns each with the time that it began."""
