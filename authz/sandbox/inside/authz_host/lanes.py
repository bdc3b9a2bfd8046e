"""A lane is one connection between a plugin and its host. Both of them use this module.

One side asks and the other answers, each with a line of JSON. A lane carries one call at a time, so
no message needs an id, no thread has to hand one over, and the calls in flight are bounded.
"""

import json
import select
import socket
from time import monotonic

MOST_BYTES = 1024 * 1024
MOST_ERROR_LETTERS = 1000
_CHUNK_BYTES = 64 * 1024
_WITHOUT_WAITING = int(socket.MSG_DONTWAIT | getattr(socket, "MSG_NOSIGNAL", 0))
_LONGEST_POLL_SECONDS = 3600

_to_json = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


class TooLarge(ValueError):
    def __init__(self) -> None:
        super().__init__(f"a message may have at most {MOST_BYTES:,} bytes")


def encoded(*message: object) -> bytes:
    """Raises TypeError or ValueError for what is not JSON, or is too large."""
    if len(text := _to_json(message)) >= MOST_BYTES:
        raise TooLarge
    return (text + "\n").encode()


class Lane:
    """One end of a lane. It raises OSError once the peer has gone, and TooLarge for a long line."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)  # whatever socket.setdefaulttimeout was given
        self._connection, self._readable = connection, select.poll()
        self._readable.register(connection, select.POLLIN)
        self._unread, self._unsent = bytearray(), b""
        self._is_owed_an_answer = False

    def ask(self, question: bytes, deadline: float) -> bytes:
        """After a TimeoutError, the next question first waits for the late answer, and drops it."""
        if self._is_owed_an_answer:
            self.send(b"", deadline)
            self.receive(deadline)
        self._is_owed_an_answer = True
        self.send(question, deadline)
        answer = self.receive(deadline)
        self._is_owed_an_answer = False
        return answer

    def send(self, line: bytes, deadline: float | None = None) -> None:
        self._unsent += line
        while True:
            try:
                self._unsent = self._unsent[self._connection.send(self._unsent, _WITHOUT_WAITING) :]
            except BlockingIOError:
                (writable := select.poll()).register(self._connection, select.POLLOUT)
                _wait(writable, deadline)
            if not self._unsent:
                return

    def receive(self, deadline: float | None = None) -> bytes:
        unread, searched = self._unread, 0
        while not unread or (end := unread.find(b"\n", searched, MOST_BYTES)) < 0:
            if (searched := len(unread)) >= MOST_BYTES:
                raise TooLarge
            if deadline is not None:
                _wait(self._readable, deadline)
            try:
                chunk = self._connection.recv(_CHUNK_BYTES, _WITHOUT_WAITING if deadline else 0)
            except BlockingIOError:  # An out-of-band byte wakes poll, and leaves nothing to read.
                continue
            if not chunk:
                raise ConnectionError("the other side has gone")
            if not unread and chunk.find(b"\n") == len(chunk) - 1:  # the usual case
                return chunk[:-1]
            unread += chunk
        line = bytes(unread[:end])
        del unread[: end + 1]
        return line


def _wait(ready: "select.poll", deadline: float | None) -> None:
    while (left := _LONGEST_POLL_SECONDS if deadline is None else deadline - monotonic()) > 0:
        if ready.poll(min(left, _LONGEST_POLL_SECONDS) * 1000):
            return
    raise TimeoutError
