"""The stored policy (manifests, grants and tokens), and the trail of changes to it."""

from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from authz.rules.brokers.consent import Grant
from authz.rules.brokers.manifest import Manifest
from authz.rules.tenants.tokens import Token
from authz.values.records import Record

Document = Manifest | Grant | Token
KINDS: dict[str, type[Document]] = {"manifest": Manifest, "grant": Grant, "token": Token}


class Entry(NamedTuple):
    """One piece of policy. No document means that it was removed."""

    kind: str
    name: str  # a broker's id, or a token's
    cluster: str
    document: Document | None


class Position(NamedTuple):
    """A point in the policy's history."""

    revision: int = 0
    stamp: int = 0


class PolicyUpdate(NamedTuple):
    entries: list[Entry]
    position: Position  # what they lead to
    rewound: bool  # whether the store has lost what was known, so that they are all that there is


class ChangeKind(StrEnum):
    BROKER_REGISTERED = "CHANGE_KIND_BROKER_REGISTERED"
    BROKER_UNREGISTERED = "CHANGE_KIND_BROKER_UNREGISTERED"
    CONSENT_APPROVED = "CHANGE_KIND_CONSENT_APPROVED"
    CONSENT_REFUSED = "CHANGE_KIND_CONSENT_REFUSED"
    TOKEN_ISSUED = "CHANGE_KIND_TOKEN_ISSUED"
    TOKEN_UPDATED = "CHANGE_KIND_TOKEN_UPDATED"
    TOKEN_REVOKED = "CHANGE_KIND_TOKEN_REVOKED"


class Change(Record):
    """One entry of the audit trail. `admin.proto` documents every field."""

    revision: int
    changed_at: datetime
    kind: ChangeKind
    actor: str = ""
    caller: str = ""
    broker_id: str = ""
    cluster: str = ""
    capability_hash: str = ""
    capabilities: tuple[str, ...] = ()
    token_id: str = ""
    tenant: str = ""
