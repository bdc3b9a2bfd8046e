"""Works out which capabilities a broker holds, from its manifest and its user's answers.

The rules, strongest first:
- A refusal, or a `false` in the manifest, takes a capability away.
- Default capabilities are held without asking.
- Any other is held when it, or one that covers it, is requested and approved.
- Approvals count only while the manifest asks for exactly the set that the user accepted, and
  neither a role nor the list of hosts is wider than the user accepted.

Names outside the catalog, such as `ledger.append`, are left to the roles, on three conditions:
- The user has refused neither the name nor one that it comes under.
- The broker holds the capability that the name corresponds to, if there is one, such as `ledger`.
- The role is the owner, the broker is active, or the user has approved its current hash.

A refusal can only make these conditions harder to meet, so it never unlocks anything.
"""

import json
from enum import StrEnum
from hashlib import sha256

from msgspec.structs import astuple

from authz.errors import FailedPrecondition, InvalidArgument, Problem, did_you_mean, quoted
from authz.rules.brokers.catalog import ROLE_NAMES, Catalog, capability_behind
from authz.rules.brokers.grant import Grant
from authz.rules.brokers.hosts import NETWORK, beyond
from authz.rules.brokers.manifest import Manifest
from authz.rules.brokers.roles import OWNER_ROLES, Role, Roles
from authz.values.changes import RoleChange
from authz.values.decision import Denial, Reason, unsupported_policy

# Only a refusal of these binds the owner, so that no manifest locks them out of their own room.
_LEFT_TO_THE_OWNER = ("rooms.read", "rooms.write")


class BrokerState(StrEnum):
    """How far consent has come. UNSPECIFIED stands for a state that only a newer authz knows."""

    UNSPECIFIED = "BROKER_STATE_UNSPECIFIED"
    PENDING = "BROKER_STATE_PENDING"
    PARTIAL = "BROKER_STATE_PARTIAL"
    ACTIVE = "BROKER_STATE_ACTIVE"
    DRIFTED = "BROKER_STATE_DRIFTED"


class Standing:
    """One broker in one cluster: what it asks for, what it holds, and its state of consent."""

    __slots__ = (
        "asked",
        "catalog",
        "grant",
        "held",
        "manifest",
        "state",
        "widened",
        "widened_hosts",
        "withheld",
    )

    def __init__(self, manifest: Manifest, grant: Grant, catalog: Catalog) -> None:
        self.manifest, self.grant, self.catalog = manifest, grant, catalog
        requested, given_up = manifest.requested, manifest.given_up
        self.asked = (requested | catalog.covered_by(requested)) - given_up - catalog.defaults
        # By role, the patterns that the user has not accepted.
        self.widened = {
            name: wider
            for name, accepted in sorted(grant.accepted_roles.items())
            if name in manifest.roles and (wider := manifest.roles[name].beyond(accepted))
        }
        hosts_matter = NETWORK in self.asked and grant.accepted is not None
        self.widened_hosts = beyond(manifest.hosts, grant.accepted_hosts) if hosts_matter else ()
        was_upgraded = (grant.accepted, grant.earlier_roles) != (None, None)
        drifted = grant.accepted not in (None, self.asked) or bool(self.widened and was_upgraded)
        drifted |= bool(self.widened_hosts)
        newly_covered = catalog.covered_by(grant.approved & requested) - (grant.accepted or set())
        self.withheld = (grant.withheld | newly_covered) & self.asked

        approved = frozenset() if drifted else grant.approved & requested
        offered = catalog.defaults | approved | (catalog.covered_by(approved) - self.withheld)
        self.held = offered - given_up - grant.refused

        needs_consent = (requested | self.withheld) - catalog.defaults
        if needs_consent <= self.held and not self.widened:
            self.state = BrokerState.ACTIVE
        elif drifted:
            self.state = BrokerState.DRIFTED
        elif self.widened or needs_consent.isdisjoint(approved | grant.refused):
            self.state = BrokerState.PENDING
        else:
            self.state = BrokerState.PARTIAL

    @property
    def capability_hash(self) -> str:
        own_roles = self.manifest.roles.changes_since(Roles({}))
        lines = [*sorted(self.asked), *(json.dumps(astuple(each)) for each in own_roles)]
        if (hosts := self.manifest.hashed_hosts) is not None:
            lines.append(json.dumps({"hosts": hosts}))
        return sha256("\n".join(lines).encode()).hexdigest()

    @property
    def widened_roles(self) -> tuple[RoleChange, ...]:
        return tuple(RoleChange(*each) for each in self.widened.items())

    @property
    def is_accepted(self) -> bool:
        """Whether roles other than the owner may use the names that only roles govern."""
        is_approved = self.grant.accepted == self.asked and not (self.widened or self.widened_hosts)
        return is_approved or self.state is BrokerState.ACTIVE

    def judge(self, broker_id: str, name: str, role: str | None) -> Denial | None:
        if unknown_keys := self.manifest.unknown_keys or self.grant.unknown_keys:
            return unsupported_policy(f"broker {broker_id}", unknown_keys)
        if name in self.held:
            return None
        if self._must_be_held(name):
            return self._deny_unheld(broker_id, name, name)
        if role is None:
            return self._deny_without_role(name)
        if self.grant.refused and (parent := self.grant.refused_parent_of(name)):
            return _denial(Reason.CONSENT_REFUSED, broker_id, f"{parent}, and so {name},")
        is_owner, needed = role in OWNER_ROLES, capability_behind(name)
        if needed and needed not in self.held:
            shown = f"{needed} (which {name} needs)"
            if not (is_owner and needed in _LEFT_TO_THE_OWNER):
                return self._deny_unheld(broker_id, needed, shown)
            if self.grant.forbids(needed, self.catalog):
                return _denial(Reason.CONSENT_REFUSED, broker_id, shown)
        return None if is_owner or self.is_accepted else _denial(self._awaited, broker_id, name)

    def judge_role(self, broker_id: str, role: str, name: str) -> Denial | None:
        """A pattern that the user has not accepted gives nothing, not even a default capability."""
        denial = self.manifest.roles.judge(role, name)
        if denial or role not in self.widened:
            return denial
        if Role(role, self.grant.accepted_roles[role]).matches(name):
            return None
        return _denial(self._awaited, broker_id, f"{name} as {role}")

    def spells_out(self, name: str) -> bool:
        return name in self.catalog or name in ROLE_NAMES or name in self.manifest.names

    def spelled_out(self) -> set[str]:
        return {*(entry.name for entry in self.catalog), *ROLE_NAMES, *self.manifest.names}

    def is_misspelt(self, name: str) -> bool:
        """Catches a name like "rooms.delte", which a role's wildcard would allow unchecked."""
        return not self.spells_out(name) and self.catalog.has_family_of(name)

    def deny_unknown(self, name: str) -> Denial:
        hint = self._nearest(name) or "; spell it out in the manifest's role_defs"
        return Denial(Reason.CAPABILITY_UNKNOWN, f"{name} is not a known name{hint}")

    def approve(
        self, names: tuple[str, ...], shown_hash: str | None, field: str = "capabilities"
    ) -> Grant:
        if shown_hash not in (None, self.capability_hash):
            raise FailedPrecondition(
                "capability_hash is not the current one, so the manifest has changed since the "
                "user was asked; show the prompt again"
            )
        requested = self.manifest.requested
        # These names may be approved without being requested. That only lifts a refusal, or
        # releases a name that was withheld.
        refused = self.grant.refused
        liftable = self.catalog.defaults | self.catalog.covered_by(requested) | refused
        if problems := [
            Problem((field, index), self._not_requested(name))
            for index, name in enumerate(names)
            if name not in requested and name not in liftable
        ]:
            raise InvalidArgument(problems)
        approved = self.grant.approved.union(names) & requested
        lifted = self.grant.lifted | refused.intersection(names)
        accepted_roles = self.grant.accepted_roles.items()
        return Grant(
            accepted=self.asked,
            approved=approved - self.catalog.defaults,
            refused=refused - lifted,
            lifted=lifted,
            accepted_roles={r: caps for r, caps in accepted_roles if r not in self.manifest.roles},
            withheld=self.withheld.difference(names, self.catalog.covered_by(names)),
            accepted_hosts=self.manifest.hosts,
        )

    def can_refuse(self, name: str) -> bool:
        """A misspelt refusal would look like protection and give none, so a name must be in use."""
        roles = (role for role in self.manifest.roles.values() if role.name not in OWNER_ROLES)
        return (
            self._must_be_held(name)
            or any(f"{known}.".startswith(f"{name}.") for known in ROLE_NAMES)
            or (any(role.matches(name) for role in roles) and not self.is_misspelt(name))
        )

    def _must_be_held(self, name: str) -> bool:
        """Whether the name needs consent. Any other name is governed by roles alone."""
        manifest = self.manifest
        return (
            name in self.catalog
            or name in manifest.requested
            or name in manifest.given_up
            or name in self.grant.refused
        )

    def _why_not_held(self, name: str) -> Reason:
        if name in self.grant.refused:
            return Reason.CONSENT_REFUSED
        if name not in self.asked:
            return Reason.NOT_REQUESTED
        still_open = self.manifest.requested - self.grant.refused
        if name not in still_open and name not in self.catalog.covered_by(still_open):
            return Reason.CONSENT_REFUSED  # The capability that covers it was refused.
        return self._awaited

    @property
    def _awaited(self) -> Reason:
        """The reason for denying something that only waits for the user's approval."""
        is_drifted = self.state is BrokerState.DRIFTED
        return Reason.CAPABILITY_DRIFTED if is_drifted else Reason.CONSENT_REQUIRED

    def _deny_unheld(self, broker_id: str, name: str, shown: str) -> Denial:
        reason = self._why_not_held(name)
        if reason is Reason.NOT_REQUESTED and name in self.manifest.given_up:
            return Denial(reason, _GIVEN_UP.format(broker=broker_id, capability=shown))
        return _denial(reason, broker_id, shown)

    def _deny_without_role(self, name: str) -> Denial:
        is_for_roles = name in ROLE_NAMES or self.manifest.role_defs
        hint = "" if self.spells_out(name) else self._nearest(name)
        return Denial(
            Reason.ROLE_MISSING if is_for_roles else Reason.NOT_REQUESTED,
            f"no manifest can request {name}, so only a role can use it{hint or '; send a role'}",
        )

    def _nearest(self, name: str) -> str:
        # The manifest's names are left out of the hint, because there may be thousands to compare.
        return did_you_mean(name, [*(entry.name for entry in self.catalog), *ROLE_NAMES], 0.8)

    def _not_requested(self, name: str) -> str:
        hint = "" if name in self.catalog else did_you_mean(name, [c.name for c in self.catalog])
        return f"{quoted(name)} is not requested by the manifest{hint}"


def refusal_of(broker_id: str, name: str) -> Denial:
    return _denial(Reason.CONSENT_REFUSED, broker_id, name)


def _denial(reason: Reason, broker_id: str, shown: str) -> Denial:
    return Denial(reason, _MESSAGES[reason].format(broker=broker_id, capability=shown))


_GIVEN_UP = (
    "broker {broker} gives up {capability}; set it to true in the manifest's permissions and "
    "register again"
)
_MESSAGES = {
    Reason.NOT_REQUESTED: (
        "broker {broker} does not request {capability}; add it to the manifest and register again"
    ),
    Reason.CONSENT_REQUIRED: (
        "broker {broker} needs its user's consent for {capability}; ask them, then call Consent"
    ),
    Reason.CONSENT_REFUSED: (
        "the user refused {capability} to broker {broker}; only their approval can change that"
    ),
    Reason.CAPABILITY_DRIFTED: (
        "broker {broker} has changed what it asks for; its user must consent again "
        "before it can use {capability}"
    ),
}
