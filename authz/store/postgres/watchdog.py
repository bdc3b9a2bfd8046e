"""Deadlines for PostgreSQL connections.

TCP keeps a hung peer alive, a hung peer enforces no timeout, and the driver would wait for ever.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

import psycopg


class Watchdog:
    def __init__(self) -> None:
        self._deadlines: dict[psycopg.Connection[Any], float] = {}

    @contextmanager
    def watching(self, connection: psycopg.Connection[Any], seconds: float) -> Iterator[None]:
        self._deadlines[connection] = monotonic() + seconds
        try:
            yield
        finally:
            del self._deadlines[connection]

    def break_stalls(self) -> None:
        """For another thread. Whoever waits on an overdue connection sees it close."""
        for connection, deadline in self._deadlines.copy().items():
            if monotonic() > deadline:
                with (
                    suppress(OSError, psycopg.Error),
                    socket.socket(fileno=os.dup(connection.fileno())) as peer,
                ):
                    peer.shutdown(socket.SHUT_RDWR)
