"""Which roles may do what inside a broker."""

import fnmatch
import re
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Annotated, Any

from authz.decision import Denial, Reason
from authz.errors import did_you_mean
from authz.fields import Name, Pattern
from authz.records import Record
from authz.validation import read

OWNER_ROLES = ("owner", "room.owner")

_DEFAULT_LADDER = {
    "owner": "*",
    "admin": "room.* thread.* message.* reputation.rate deal.* ledger.append ledger.read",
    "mod": "message.* room.members.role room.members.remove",
    "member": "message.post room.read thread.read reputation.rate",
    "guest": "message.post room.read",
}


class Role(Record, dict=True):
    name: str
    caps: tuple[str, ...] = ()

    @cached_property
    def matches(self) -> Callable[[str], object]:
        return _compile(self.caps).match


@lru_cache(maxsize=1024)
def _compile(patterns: tuple[str, ...]) -> re.Pattern[str]:
    alternatives = "|".join(map(fnmatch.translate, patterns)) or "(?!)"
    # A name with a wildcard of its own matches nothing: "room.*" is not a thing that one does.
    return re.compile(rf"(?=[^*?[]+\Z)(?:{alternatives})")


_DEFAULT_ROLES = {name: Role(name, tuple(caps.split())) for name, caps in _DEFAULT_LADDER.items()}


class _Definition(Record):
    caps: tuple[Pattern, ...]


def _caps_of(definition: object) -> tuple[str, ...]:
    if isinstance(definition, dict):  # A label or a description is the author's business.
        definition = {key: value for key, value in definition.items() if key == "caps"}
    return read(_Definition, definition).caps


RoleDefs = dict[Name, Annotated[Any, _caps_of]]


class Roles(dict[str, Role]):
    """The default ladder with a manifest's roles laid over it. Nothing narrows the owner."""

    def __init__(self, caps_by_role: Mapping[str, tuple[str, ...]]) -> None:
        super().__init__(_DEFAULT_ROLES)
        self.update((name, Role(name, caps)) for name, caps in caps_by_role.items())
        self.update(dict.fromkeys(OWNER_ROLES, _DEFAULT_ROLES["owner"]))

    def listed(self) -> tuple[Role, ...]:
        """Each role once, whatever else it is called."""
        return tuple(role for name, role in self.items() if name == role.name)

    def judge(self, name: str, capability: str) -> Denial | None:
        role = self.get(name)
        if role is None:
            hint = did_you_mean(name, _DEFAULT_ROLES) or "; add it to the manifest's role_defs"
            return Denial(Reason.ROLE_UNKNOWN, f"the broker has no role {name}{hint}")
        if role.matches(capability):
            return None
        return Denial(
            Reason.ROLE_LACKS_CAPABILITY,
            f"role {name} may not use {capability}; add it to the role's caps, or use another role",
        )


class PermissionRegistry:
    """Answers the role question alone, in memory. It knows nothing of consent or budgets."""

    def __init__(self) -> None:
        self._brokers: dict[str, Roles] = {}

    def register(self, broker_id: str, role_defs: dict[str, Any] | None) -> None:
        """Set a broker's roles from its manifest's `role_defs`, replacing any earlier ones."""
        defined = read(RoleDefs, {} if role_defs is None else role_defs, at="role_defs")
        self._brokers[broker_id] = Roles(defined)

    def check(self, broker_id: str, role: str, capability: str) -> bool:
        """Whether the role may use the capability. An unknown broker or role may not."""
        try:
            return self._brokers[broker_id][role].matches(capability) is not None
        except KeyError:
            return False

    def list_roles(self, broker_id: str) -> list[str]:
        """The broker's roles, the default ladder first."""
        roles = self._brokers.get(broker_id)
        return [role.name for role in roles.listed()] if roles else []

    def list_caps(self, broker_id: str, role: str) -> list[str]:
        """The role's patterns."""
        roles = self._brokers.get(broker_id)
        return list(roles[role].caps) if roles and role in roles else []
