"""The interface that each protocol implements for the load generator."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.speed.rounds import WrongAnswer

TIMEOUT_SECONDS = 20


class Call(NamedTuple):
    body: bytes
    expected: list[bool]


class Reply(NamedTuple):
    call: Call
    sent_at: float
    body: bytes


class Connection(ABC):
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @abstractmethod
    def send(self, calls: list[Call]) -> None:
        """Starts these calls, if any, and sends any other data that is pending."""

    @abstractmethod
    def receive(self) -> Iterator[Reply]:
        """Reads once, and yields the replies that are now whole. Raises WrongAnswer for errors."""

    def _read(self) -> bytes:
        if data := self.socket.recv(65536):
            return data
        raise WrongAnswer("the server closed the connection")
