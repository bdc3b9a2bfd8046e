"""The description of a broker for the install prompt. `broker.proto` documents every field."""

import json
from typing import Any

from authz.rules.brokers.catalog import RISK_LEVELS
from authz.rules.brokers.consent import BrokerState, Standing
from authz.rules.brokers.installation import DEFAULT_CLUSTER, Installation
from authz.rules.brokers.roles import Role, Roles
from authz.values.changes import RoleChange
from authz.values.records import Record

_WORST_FIRST = (BrokerState.DRIFTED, BrokerState.PENDING, BrokerState.PARTIAL, BrokerState.ACTIVE)


class BrokerCapability(Record):
    name: str
    description: str
    category: str
    risk_level: str
    default: bool
    covers: tuple[str, ...]
    requested: bool
    granted: bool
    approved: bool | None = None


class ClusterState(Record):
    cluster: str
    state: BrokerState


class Broker(Record):
    broker_id: str
    cluster: str
    state: BrokerState
    capability_hash: str
    capabilities: tuple[BrokerCapability, ...]
    added: tuple[str, ...]
    removed: tuple[str, ...]
    roles: tuple[Role, ...]
    manifest: dict[str, Any] | None = None
    changed_roles: tuple[RoleChange, ...] = ()
    warnings: tuple[str, ...] = ()
    clusters: tuple[str, ...] = ()
    widened_roles: tuple[RoleChange, ...] = ()
    hosts: tuple[str, ...] = ()
    any_host: bool = False
    widened_hosts: tuple[str, ...] = ()
    name: str = ""
    cluster_states: tuple[ClusterState, ...] = ()


class Permissions(Record):
    """What a broker or role may do now. `name in permissions` looks in both lists."""

    capabilities: tuple[str, ...]
    metered: tuple[str, ...]

    def __contains__(self, name: str) -> bool:
        return name in self.capabilities or name in self.metered


def describe(
    broker_id: str, cluster: str | None, standing: Standing, *, with_manifest: bool = True
) -> Broker:
    accepted, earlier = standing.grant.accepted or frozenset(), standing.grant.earlier_roles
    roles = standing.manifest.roles
    names = standing.asked | standing.held | standing.grant.refused
    capabilities = sorted(
        (_describe_capability(name, standing) for name in names),
        key=lambda each: (RISK_LEVELS.index(each.risk_level), each.name),
    )
    return Broker(
        broker_id=broker_id,
        cluster=cluster or DEFAULT_CLUSTER,
        state=standing.state,
        capability_hash=standing.capability_hash,
        capabilities=tuple(capabilities),
        added=tuple(sorted(standing.asked - accepted)),
        removed=tuple(sorted(accepted - standing.asked)),
        roles=roles.listed(),
        manifest=json.loads(standing.manifest.document) if with_manifest else None,
        changed_roles=() if earlier is None else roles.changes_since(Roles(earlier)),
        widened_roles=standing.widened_roles,
        hosts=standing.manifest.hosts or (),
        any_host=standing.manifest.hosts is None,
        widened_hosts=standing.widened_hosts,
        name=standing.manifest.title,
    )


def cluster_states(installation: Installation) -> tuple[ClusterState, ...]:
    states = (
        ClusterState(cluster, standing.state)
        for cluster in sorted({DEFAULT_CLUSTER, *installation.clusters()})
        if (standing := installation.standing(cluster))
    )
    return tuple(sorted(states, key=lambda each: _WORST_FIRST.index(each.state)))


def _describe_capability(name: str, standing: Standing) -> BrokerCapability:
    entry, grant = standing.catalog.describe(name), standing.grant
    return BrokerCapability(
        name=name,
        description=entry.description,
        category=entry.category,
        risk_level=entry.risk_level,
        default=entry.default,
        covers=tuple(c for c in entry.covers if c in standing.asked and c not in grant.refused),
        requested=name in standing.manifest.requested or name in standing.withheld,
        granted=name in standing.held,
        approved=False if name in grant.refused else (name in grant.approved or None),
    )
