"""What each change of policy comes to: the entries to store, and the line in the audit trail."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from authz.errors import FailedPrecondition, NotFound
from authz.rules.brokers.consent import Grant, Standing
from authz.rules.brokers.installation import DEFAULT_CLUSTER, SHARED
from authz.rules.brokers.manifest import Manifest
from authz.rules.budgets.limits import Limit
from authz.rules.policy.entries import Change, ChangeKind, Entry
from authz.rules.policy.snapshot import Snapshot
from authz.rules.requests import (
    ChangeRequest,
    ConsentRequest,
    IssueTokenRequest,
    RegisterRequest,
    RevokeTokenRequest,
    TermsRequest,
    UnregisterRequest,
    UpdateTokenRequest,
)
from authz.rules.tenants.tokens import FILE, ISSUED, Tenant, Terms, Token


class Edit(NamedTuple):
    kind: ChangeKind
    entries: list[Entry]  # empty when the request would change nothing
    subject: dict[str, Any]

    def as_change(self, request: ChangeRequest, revision: int, now: float) -> Change:
        who = request.actor or "", request.caller or ""
        return Change(revision, datetime.fromtimestamp(now, UTC), self.kind, *who, **self.subject)


def require_standing(snapshot: Snapshot, broker_id: str, cluster: str | None) -> Standing:
    standing = snapshot.standing(broker_id, cluster)
    if standing is None:
        raise NotFound(
            f"broker {broker_id} has no manifest in cluster {cluster or DEFAULT_CLUSTER}"
        )
    return standing


def require_token(snapshot: Snapshot, token_id: str) -> tuple[Tenant, Token]:
    tenant = snapshot.tenants_by_token.get(token_id)
    if tenant is None:
        # Not repeated, in case it is the token itself.
        raise NotFound("token_id is not the id of any token; ListTokens shows them")
    return tenant, tenant.tokens[token_id]


def register(snapshot: Snapshot, request: RegisterRequest, manifest: Manifest) -> Edit:
    broker_id, cluster = request.broker_id, request.cluster or SHARED
    installation = snapshot.brokers.get(broker_id)
    unchanged = installation and installation.manifests.get(cluster) == manifest
    standing = Standing(manifest, Grant(), snapshot.config.catalog)
    return Edit(
        ChangeKind.BROKER_REGISTERED,
        [] if unchanged else [Entry("manifest", broker_id, cluster, manifest)],
        _about_broker(broker_id, cluster, standing, manifest.requested),
    )


def consent(snapshot: Snapshot, request: ConsentRequest) -> Edit:
    broker_id, cluster = request.broker_id, request.cluster or DEFAULT_CLUSTER
    standing = require_standing(snapshot, broker_id, cluster)
    if request.approved:
        kind = ChangeKind.CONSENT_APPROVED
        grant = standing.approve(request.capabilities, request.capability_hash)
    else:
        kind, grant = ChangeKind.CONSENT_REFUSED, standing.refuse(request.capabilities)
    return Edit(
        kind,
        [] if grant == standing.grant else [Entry("grant", broker_id, cluster, grant)],
        _about_broker(broker_id, cluster, standing, request.capabilities),
    )


def unregister(snapshot: Snapshot, request: UnregisterRequest) -> Edit:
    broker_id, only = request.broker_id, request.cluster
    installation = snapshot.brokers.get(broker_id)
    if only or not (installation and installation.manifests):
        require_standing(snapshot, broker_id, only)
    installation = snapshot.brokers[broker_id]
    entries = [
        Entry("manifest", broker_id, cluster, None)
        for cluster in installation.manifests
        if only in (None, cluster)
    ]
    entries += [
        Entry("grant", broker_id, cluster, Grant(refused=grant.refused) if grant.refused else None)
        for cluster, grant in installation.grants.items()
        if only in (None, cluster) and grant.accepted is not None
    ]
    subject = {"broker_id": broker_id, "cluster": only or SHARED}
    return Edit(ChangeKind.BROKER_UNREGISTERED, entries, subject)


def issue_token(request: IssueTokenRequest, digest: str) -> Edit:
    token = Token(digest, request.tenant, ISSUED, _amended(Terms(), request))
    return _put_token(ChangeKind.TOKEN_ISSUED, None, token)


def update_token(snapshot: Snapshot, request: UpdateTokenRequest) -> Edit:
    _, token = require_token(snapshot, request.token_id)
    if token.revoked:
        raise FailedPrecondition(f"token {token.token_id} is revoked for good; issue a new one")
    if token.source == FILE:
        raise FailedPrecondition(f"token {token.token_id} is in the tokens file; change it there")
    terms = replace(token.terms, **{field: getattr(Terms(), field) for field in request.clear})
    if request.active is not None:
        terms = replace(terms, active=request.active)
    updated = replace(token, terms=_amended(terms, request))
    return _put_token(ChangeKind.TOKEN_UPDATED, token, updated)


def revoke_token(snapshot: Snapshot, request: RevokeTokenRequest) -> Edit:
    _, token = require_token(snapshot, request.token_id)
    return _put_token(ChangeKind.TOKEN_REVOKED, token, replace(token, revoked=True))


def _amended(terms: Terms, request: TermsRequest) -> Terms:
    limits, agents = terms.limits | request.limits, request.browser_allowed_agents
    return replace(
        terms,
        scopes=request.scopes or terms.scopes,
        limits={name: limit for name, limit in limits.items() if limit != Limit()},
        expires_at=request.expires_at or terms.expires_at,
        browser_owner=request.browser_owner or terms.browser_owner,
        browser_allowed_agents=terms.browser_allowed_agents if agents is None else agents,
    )


def _put_token(kind: ChangeKind, before: Token | None, token: Token) -> Edit:
    scopes = tuple(sorted(token.terms.scopes))
    return Edit(
        kind,
        [] if token == before else [Entry("token", token.token_id, "", token)],
        {"token_id": token.token_id, "tenant": token.tenant, "capabilities": scopes},
    )


def _about_broker(
    broker_id: str, cluster: str, standing: Standing, capabilities: Iterable[str]
) -> dict[str, Any]:
    return {
        "broker_id": broker_id,
        "cluster": cluster,
        "capability_hash": standing.capability_hash,
        "capabilities": tuple(sorted(set(capabilities))),
    }
