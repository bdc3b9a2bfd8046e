"""A working copy of one broker, with the audit records and warnings that its changes produce."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from authz.errors import InvalidArgument, Problem, did_you_mean
from authz.rules.brokers.consent import BrokerState, Standing
from authz.rules.brokers.grant import Grant
from authz.rules.brokers.hosts import EVERY_HOST, NETWORK
from authz.rules.brokers.installation import (
    DEFAULT_CLUSTER,
    HOW_TO_REFUSE_EVERYWHERE,
    SHARED,
    wildcard_in_cluster,
)
from authz.rules.brokers.manifest import Manifest
from authz.rules.brokers.prompt import Broker, describe
from authz.rules.brokers.roles import Roles
from authz.rules.policy.edits import Edit, Result, require_understood
from authz.rules.policy.entries import Entry
from authz.rules.policy.snapshot import Snapshot
from authz.values.changes import HOSTS, ChangeKind, SettingChange
from authz.values.fields import has_wildcard

_NAMES_IN_A_WARNING = 10


class Draft:
    """One broker while a request changes it. The entries to store are whatever differs."""

    def __init__(self, snapshot: Snapshot, broker_id: str, cluster: str | None) -> None:
        self._snapshot, self._broker_id, self.catalog = snapshot, broker_id, snapshot.config.catalog
        self.before, self.after = (snapshot.copy_of_broker(broker_id) for _ in range(2))
        self._manifest_key, self.cluster = cluster or SHARED, cluster or DEFAULT_CLUSTER
        self._audit: list[dict[str, Any]] = []
        self._warnings: list[str] = []
        self._refused_only = False
        if has_wildcard(self.cluster) and self.cluster not in self.before.clusters():
            raise wildcard_in_cluster()

    @property
    def is_overridden(self) -> bool:
        """Whether the request is about the shared manifest, which "default" does not use."""
        return self._manifest_key == SHARED and DEFAULT_CLUSTER in self.after.manifests

    def standing(self, cluster: str) -> Standing:
        manifest = self.after.manifests.get(cluster) or self.after.manifests[SHARED]
        return Standing(manifest, self.after.grant_in(cluster), self.catalog)

    def install(self, manifest: Manifest) -> None:
        key = self._manifest_key
        if replaced := self.before.manifests.get(key):
            require_understood(replaced)
        if manifest == replaced:
            return
        self.after.manifests[key] = manifest
        earlier = self.before.manifest_in(key)
        for cluster in (key, *self._clusters_elsewhere(self.before.clusters())):
            grant = self.before.grant_in(cluster)
            if not grant.unknown_keys:
                self.set_grant(cluster, grant.after_install(earlier, manifest))
            elif manifest.roles.changes_since(earlier.roles if earlier else Roles({})):
                require_understood(grant)  # A newer server would take the new roles as accepted.
        reached = _reach(earlier, Standing(earlier, Grant(), self.catalog).asked) if earlier else ""
        new = Standing(manifest, Grant(), self.catalog)
        self.record(
            ChangeKind.BROKER_REGISTERED,
            key,
            capability_hash=new.capability_hash,
            changed_settings=_hosts_change(reached, _reach(manifest, new.asked)),
            capabilities=sorted_names(manifest.requested),
            changed_roles=manifest.roles.changes_since(earlier.roles if earlier else Roles({})),
        )

    def set_grant(self, cluster: str, grant: Grant) -> None:
        """An empty grant is stored only if the cluster would otherwise inherit the shared one."""
        self.after.grants.pop(cluster, None)
        if not grant == Grant() == self.after.grant_in(cluster):
            self.after.grants[cluster] = grant

    def approve(self, names: tuple[str, ...], shown_hash: str | None, field: str) -> None:
        standing = self.standing(self.cluster)
        require_understood(standing.manifest)
        self._answer(ChangeKind.CONSENT_APPROVED, standing.approve(names, shown_hash, field), names)
        self._refused_only = False

    def refuse(self, names: tuple[str, ...], field: str) -> None:
        if "*" in self.cluster:  # Even if this name is stored, it covers no cluster.
            raise wildcard_in_cluster()
        standing = self.standing(self.cluster)
        require_refusable(names, [standing], field)
        self._answer(ChangeKind.CONSENT_REFUSED, standing.grant.refusing(names), names)
        self._refused_only = True
        self._warn_of_new_cluster()
        if self._manifest_key == SHARED:  # The request named no cluster.
            self._warn_of_other_holders(names)

    def _warn_of_new_cluster(self) -> None:
        cluster, brokers = self.cluster, self._snapshot.brokers.values()
        if cluster == DEFAULT_CLUSTER or cluster in self.before.clusters():
            return
        if not any(cluster in each.grants or cluster in each.manifests for each in list(brokers)):
            hint = did_you_mean(cluster, {DEFAULT_CLUSTER, *self.before.clusters()})
            self._warnings.append(
                f"no manifest or answer has named cluster {cluster} before, and the refusal holds "
                "only there" + (hint or "; to refuse in every cluster, use RefuseEverywhere")
            )

    def _warn_of_other_holders(self, names: tuple[str, ...]) -> None:
        if holders := [
            cluster
            for cluster in sorted(self.after.clusters())
            if self.after.manifest_in(cluster) and not self.standing(cluster).held.isdisjoint(names)
        ]:
            self._warnings.append(
                f"the refusal holds only in cluster {self.cluster}, not in {_listed(holders)}; "
                f"{HOW_TO_REFUSE_EVERYWHERE}"
            )

    def side_effects(self) -> Iterator[str]:
        """Warns of what an install does, or fails to do, that its prompt does not show."""
        if "," in (key := self._manifest_key):
            yield f"{key} is taken as one cluster's name; register in each cluster separately"
        given_up = earlier.given_up if (earlier := self.before.manifest_in(key)) else frozenset()
        if regained := given_up & self.catalog.defaults - self.after.manifests[key].given_up:
            yield f"this manifest no longer gives up {_listed(regained)}, which needs no consent"
        if key == SHARED and (own := self.after.manifests.keys() - {SHARED}):
            yield f"this manifest does not apply in {_listed(own)}, where another was registered"
        others = self._clusters_elsewhere(self.after.clusters() - {self.cluster})
        if drifted := [c for c in others if self.standing(c).state is BrokerState.DRIFTED]:
            yield (
                f"this manifest leaves the broker drifted in {_listed(drifted)} until its users "
                "there consent; to avoid that gap, register in each cluster with its answers"
            )

    def broker(self, *warnings: str) -> Broker:
        standing = self.standing(self.cluster)
        if self._refused_only:
            self._warnings += after_refusal(standing)
        broker = describe(self._broker_id, self.cluster, standing)
        return replace(broker, warnings=(*self._warnings, *warnings))

    def record(self, kind: ChangeKind, cluster: str, **fields: object) -> None:
        self._audit.append(
            {"kind": kind, "broker_id": self._broker_id, "cluster": cluster} | fields
        )

    def edit(self, result: Result) -> Edit[Result]:
        kinds: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
            "manifest": (self.before.manifests, self.after.manifests),
            "grant": (self.before.grants, self.after.grants),
        }
        entries = [
            Entry(kind, self._broker_id, cluster, after.get(cluster))
            for kind, (before, after) in kinds.items()
            for cluster in before | after
            if before.get(cluster) != after.get(cluster)
        ]
        return Edit(entries, self._audit, result)

    def _clusters_elsewhere(self, clusters: set[str]) -> list[str]:
        """Those of the clusters that the request's manifest also serves, because it is shared."""
        return (
            sorted(clusters - self.after.manifests.keys()) if self._manifest_key == SHARED else []
        )

    def _answer(self, kind: ChangeKind, grant: Grant, names: Iterable[str]) -> None:
        standing = self.standing(self.cluster)
        require_understood(standing.grant)
        if grant != standing.grant:
            self.after.grants[self.cluster] = grant
            self.record(
                kind,
                self.cluster,
                capability_hash=standing.capability_hash,
                capabilities=sorted_names(names),
                **(self._opened(standing) if kind is ChangeKind.CONSENT_APPROVED else {}),
            )

    def _opened(self, shown: Standing) -> dict[str, Any]:
        """For the audit trail: the wider roles and the hosts that an approval puts in force."""
        old, new = self.before.standing(self.cluster), self.standing(self.cluster)
        reached = _reach(old.manifest, old.held) if old else ""
        return {
            "changed_roles": shown.widened_roles,
            "changed_settings": _hosts_change(reached, _reach(new.manifest, new.held)),
        }


def _reach(manifest: Manifest, capabilities: frozenset[str]) -> str:
    """The hosts to which these capabilities lead, as the audit trail writes them."""
    if NETWORK not in capabilities:
        return ""
    return EVERY_HOST if manifest.hosts is None else " ".join(manifest.hosts)


def _hosts_change(before: str, after: str) -> tuple[SettingChange, ...]:
    return (SettingChange(HOSTS, before, after),) if before != after else ()


def after_refusal(standing: Standing) -> tuple[str, ...]:
    """Warns that the broker still waits for an approval, if it does."""
    if standing.is_accepted:
        return ()
    effect = (
        "earlier approvals stay suspended"
        if standing.state is BrokerState.DRIFTED
        else "roles other than the owner get only the default capabilities"
    )
    return (
        f"a refusal does not accept the manifest, so {effect} until the user approves something, "
        "even an empty list (authz consent --accept)",
    )


def require_refusable(names: tuple[str, ...], standings: list[Standing], field: str) -> None:
    if problems := [
        Problem((field, index), standings[0].catalog.complaint_about(name))
        for index, name in enumerate(names)
        if not any(standing.can_refuse(name) for standing in standings)
    ]:
        raise InvalidArgument(problems)


def _listed(names: Collection[str]) -> str:
    more = len(names) - _NAMES_IN_A_WARNING
    return ", ".join(sorted(names)[:_NAMES_IN_A_WARNING]) + (
        f" and {more} more" if more > 0 else ""
    )


def sorted_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))
