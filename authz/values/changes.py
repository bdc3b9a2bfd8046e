"""The audit trail. `admin.proto` documents every field."""

from datetime import datetime
from enum import StrEnum

from authz.values.records import Record

HOSTS = "hosts"


class ChangeKind(StrEnum):
    """What a change did. UNSPECIFIED stands for a kind that only a newer authz knows."""

    UNSPECIFIED = "CHANGE_KIND_UNSPECIFIED"
    BROKER_REGISTERED = "CHANGE_KIND_BROKER_REGISTERED"
    BROKER_UNREGISTERED = "CHANGE_KIND_BROKER_UNREGISTERED"
    CONSENT_APPROVED = "CHANGE_KIND_CONSENT_APPROVED"
    CONSENT_REFUSED = "CHANGE_KIND_CONSENT_REFUSED"
    TOKEN_ISSUED = "CHANGE_KIND_TOKEN_ISSUED"
    TOKEN_UPDATED = "CHANGE_KIND_TOKEN_UPDATED"
    TOKEN_REVOKED = "CHANGE_KIND_TOKEN_REVOKED"
    TENANT_UPDATED = "CHANGE_KIND_TENANT_UPDATED"
    TOPPED_UP = "CHANGE_KIND_TOPPED_UP"
    STORE_MIGRATED = "CHANGE_KIND_STORE_MIGRATED"
    CALLS_RELEASED = "CHANGE_KIND_CALLS_RELEASED"


class RoleChange(Record):
    """The patterns that an upgrade adds to one role, and removes from it."""

    name: str
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()


class LimitChange(Record):
    """One limit before and after a change. None means unlimited."""

    subject: str
    capability: str
    limit: str
    before: float | None = None
    after: float | None = None


class SettingChange(Record):
    """A tenant's "plan" or "suspended", or a broker's "hosts", before and after a change."""

    name: str
    before: str = ""
    after: str = ""


class Change(Record):
    """One entry of the audit trail."""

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
    changed_roles: tuple[RoleChange, ...] = ()
    leader_revision: int = 0
    changed_limits: tuple[LimitChange, ...] = ()
    changed_settings: tuple[SettingChange, ...] = ()
