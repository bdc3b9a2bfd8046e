"""HTTP/1.1 with keep-alive, one call at a time."""

from collections.abc import Mapping

from httptools import HttpResponseParser

from benchmarks.speed.load.connection import OK, Call, Connection, Reply

_LARGEST_COPIED_BODY = 16384


class JsonRequests(Connection):
    multiplexed = False

    def __init__(
        self, port: int, path: str, headers: Mapping[str, str], method: str = "POST"
    ) -> None:
        super().__init__(port)
        every = {"host": f"127.0.0.1:{port}", "content-type": "application/json", **headers}
        lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {text}" for name, text in every.items())]
        self._head = "\r\n".join(lines).encode()
        self._parser = HttpResponseParser(self)
        self._number = 0
        self._open: tuple[Call, float] | None = None
        self._outgoing: list[bytes] = []
        self._body = b""
        self._replies: list[Reply] = []

    def start(self, call: Call, began: float) -> int:
        assert self._open is None, "HTTP/1.1 carries one call at a time"
        self._open, self._number = (call, began), self._number + 1
        head = b"%b\r\ncontent-length: %d\r\n\r\n" % (self._head, len(call.body))
        body = b"" if call.half_sent else call.body
        self._outgoing = [head + body] if len(body) <= _LARGEST_COPIED_BODY else [head, body]
        return self._number

    def cancel(self, number: int) -> bool:
        """HTTP/1.1 can cancel a call only by closing its connection."""
        if number != self._number or not self._abandon():
            return False
        self._finish()
        return True

    def _next_bytes(self) -> bytes:
        return self._outgoing.pop(0) if self._outgoing else b""

    def _replies_in(self, data: bytes) -> list[Reply]:
        self._replies = []
        self._parser.feed_data(data)
        return self._replies

    def _abandon(self) -> list[tuple[Call, float]]:
        was_open, self._open = self._open, None
        return [was_open] if was_open else []

    # The HTTP parser calls the methods below.

    def on_body(self, part: bytes) -> None:
        self._body += part

    def on_message_complete(self) -> None:
        code, body, self._body = self._parser.get_status_code(), self._body, b""
        for call, began in self._abandon():
            self._replies.append(Reply(call, began, OK if code == 200 else f"HTTP {code}", body))
            if call.half_sent or self._unsent or not self._parser.should_keep_alive():
                self._finish()
