"""HTTP/1.1 with keep-alive, one call at a time."""

from collections.abc import Iterator, Mapping
from time import perf_counter

from httptools import HttpResponseParser

from benchmarks.speed.load.connection import Call, Connection, Reply
from benchmarks.speed.rounds import WrongAnswer


class JsonPosts(Connection):
    def __init__(self, port: int, path: str, headers: Mapping[str, str]) -> None:
        super().__init__(port)
        every = {"host": f"127.0.0.1:{port}", "content-type": "application/json", **headers}
        lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in every.items())]
        self._head = "\r\n".join(lines).encode()
        self._parser = HttpResponseParser(self)
        self._body, self._complete = b"", False

    def send(self, calls: list[Call]) -> None:
        if calls:
            (self._call,), self._sent_at = calls, perf_counter()
            body = self._call.body
            self.socket.sendall(
                b"%b\r\ncontent-length: %d\r\n\r\n%b" % (self._head, len(body), body)
            )

    def receive(self) -> Iterator[Reply]:
        self._parser.feed_data(self._read())
        if self._complete:
            body, self._body, self._complete = self._body, b"", False
            if (status := self._parser.get_status_code()) != 200:
                raise WrongAnswer(f"HTTP {status}: {body!r}")
            yield Reply(self._call, self._sent_at, body)

    # The HTTP parser calls the methods below.

    def on_body(self, part: bytes) -> None:
        self._body += part

    def on_message_complete(self) -> None:
        self._complete = True
