"""The stored policy: one entry for each manifest, grant and token."""

from typing import NamedTuple

from authz.rules.brokers.consent import Grant
from authz.rules.brokers.manifest import Manifest
from authz.rules.tenants.tokens import Token

Document = Manifest | Grant | Token
KINDS: dict[str, type[Document]] = {"manifest": Manifest, "grant": Grant, "token": Token}


class Entry(NamedTuple):
    kind: str
    name: str  # a broker's id, or a token's
    cluster: str
    document: Document | None  # None if the entry was removed


class Position(NamedTuple):
    """A point in the policy's history: a change's revision, and its random stamp."""

    revision: int = 0
    stamp: int = 0


class PolicyUpdate(NamedTuple):
    """The entries that bring a snapshot up to `position`."""

    entries: list[Entry]
    position: Position
    # True if the store lost changes that the snapshot had seen, as after a restore from backup.
    # The entries are then the whole policy.
    rewound: bool
