"""Where the server listens."""

import re
from ipaddress import ip_address
from typing import NamedTuple, Self


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[^:\s/]+):([0-9]{1,5})", text)
        if not parts or int(parts[2]) > 65535:
            raise ValueError("must be HOST:PORT, such as 127.0.0.1:50051")
        return cls(parts[1], int(parts[2]))

    @property
    def is_local(self) -> bool:
        try:
            return ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"
