"""Does the reading and writing of any number of connections, on one thread."""

import select
from collections.abc import Iterator
from typing import Self

from benchmarks.speed.load.connection import Connection, Reply

_MILLISECOND = 0.001


class Poller:
    """Owns its connections: it closes each once it has finished, and the rest on exit."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._connections: dict[int, Connection] = {}
        self._writing: set[int] = set()

    def __len__(self) -> int:
        return len(self._connections)

    def add(self, connection: Connection) -> Connection:
        self._connections[connection.socket.fileno()] = connection
        self._epoll.register(connection.socket, select.EPOLLIN)
        return connection

    def flush(self, connection: Connection) -> None:
        """Call this after starting or cancelling calls. `poll` writes what does not fit now."""
        if (descriptor := connection.socket.fileno()) < 0:
            return
        if connection.finished:
            del self._connections[descriptor]
            self._writing.discard(descriptor)
            self._epoll.unregister(descriptor)
            connection.socket.close()
        elif (more := connection.write()) != (descriptor in self._writing):
            self._writing ^= {descriptor}
            self._epoll.modify(descriptor, select.EPOLLIN | (select.EPOLLOUT if more else 0))

    def poll(self, seconds: float) -> Iterator[tuple[Connection, list[Reply]]]:
        """Waits at most `seconds` for activity, and yields the calls that ended, by connection.

        A connection is flushed after it is yielded, so the caller can start its next calls first.
        """
        # epoll rounds a wait up to a millisecond, which a schedule would count as latency.
        ready = self._epoll.poll(max(0, seconds - _MILLISECOND))
        if not ready and 0 < seconds <= _MILLISECOND:
            select.select([self._epoll], [], [], seconds)
            ready = self._epoll.poll(0)
        for connection, events in [(self._connections[each], events) for each, events in ready]:
            readable = events != select.EPOLLOUT and not connection.finished
            if readable and (replies := connection.read()):
                yield connection, replies
            self.flush(connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for connection in self._connections.values():
            connection.socket.close()
        self._epoll.close()
