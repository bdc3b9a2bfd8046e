"""Where the server listens: HOST:PORT, or unix:PATH."""

import re
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from authz import FailedPrecondition

from ..dispatch.callers import is_loopback

_BACKLOG = 2048


class Address(NamedTuple):
    host: str  # the path, for a Unix socket
    port: int | None  # None for a Unix socket

    @classmethod
    def parse(cls, text: str) -> Self:
        if unix := re.fullmatch(r"unix:(?://)?(.+)", text):
            return cls(unix[1], None)
        parts = re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[^:\s/]+):([0-9]{1,5})", text)
        if not parts or int(parts[2]) > 65535:
            raise ValueError("must be HOST:PORT, such as 127.0.0.1:50051, or unix:PATH")
        return cls(parts[1], int(parts[2]))

    @property
    def is_local(self) -> bool:
        return self.port is None or is_loopback(self.host)

    def checked(self) -> Self:
        """Returns this address with port 0 replaced by a free port, or raises if it is in use.

        gRPC does not report an address in use: it shares a TCP port with the other server, and
        deletes the other server's Unix socket.
        """
        with self.listen(shared=False) as listener:
            return self if self.port is None else self._replace(port=listener.getsockname()[1])

    def listen(self, *, shared: bool) -> socket.socket:
        try:
            if self.port is None:
                _remove_stale_socket(Path(self.host))
                return socket.create_server(self.host, family=socket.AF_UNIX, backlog=_BACKLOG)
            family = socket.AF_INET6 if self.host.startswith("[") else socket.AF_INET
            return socket.create_server(
                (self.host.strip("[]"), self.port),
                family=family,
                backlog=_BACKLOG,
                reuse_port=shared,
                dualstack_ipv6=family is socket.AF_INET6,
            )
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (")[0]
            raise FailedPrecondition(f"cannot listen on {self}: {cause}") from None

    def __str__(self) -> str:
        return f"unix:{self.host}" if self.port is None else f"{self.host}:{self.port}"


def _remove_stale_socket(path: Path) -> None:
    """Deletes a Unix socket file only if no process is listening on it."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe, suppress(FileNotFoundError):
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()
