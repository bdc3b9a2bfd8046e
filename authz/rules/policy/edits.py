"""Plans each change of policy: the entries to store, the audit record, and the caller's answer.

The answer is worked out from the entries and the locked snapshot. Reading it back after the commit
could return another caller's later change.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from authz.errors import FailedPrecondition, NotFound
from authz.rules.brokers.consent import Grant, Standing
from authz.rules.brokers.installation import DEFAULT_CLUSTER, SHARED
from authz.rules.brokers.manifest import Manifest
from authz.rules.brokers.prompt import Broker, describe
from authz.rules.budgets.limits import Limit
from authz.rules.policy.entries import Entry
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
from authz.rules.tenants.tokens import FILE, ISSUED, Tenant, Terms, Token, TokenInfo
from authz.values.changes import Change, ChangeKind
from authz.values.records import PolicyDocument

Result = TypeVar("Result")


class Edit(NamedTuple, Generic[Result]):
    kind: ChangeKind
    entries: list[Entry]  # empty when the request would change nothing
    subject: dict[str, Any]  # the fields of the Change that say what was changed
    result: Result

    def as_change(self, request: ChangeRequest[Any], revision: int, now: float) -> Change:
        who = request.actor or "", request.caller or ""
        return Change(revision, datetime.fromtimestamp(now, UTC), self.kind, *who, **self.subject)


def require_standing(snapshot: Snapshot, broker_id: str, cluster: str | None) -> Standing:
    standing = snapshot.standing(broker_id, cluster)
    if standing is None:
        raise NotFound(
            f"broker {broker_id} has no manifest in cluster {cluster or DEFAULT_CLUSTER}"
        )
    return standing


def register(snapshot: Snapshot, request: RegisterRequest, manifest: Manifest) -> Edit[Broker]:
    broker_id, cluster = request.broker_id, request.cluster or SHARED
    installation = snapshot.copy_of_broker(broker_id)
    replaced = installation.manifests.get(cluster)
    if replaced:
        _require_understood(replaced)
    installation.manifests[cluster] = manifest
    written = Standing(manifest, Grant(), snapshot.config.catalog)
    return Edit(
        ChangeKind.BROKER_REGISTERED,
        [] if manifest == replaced else [Entry("manifest", broker_id, cluster, manifest)],
        _about_broker(broker_id, cluster, written, manifest.requested),
        describe(broker_id, request.cluster, installation.standing(request.cluster) or written),
    )


def consent(snapshot: Snapshot, request: ConsentRequest) -> Edit[Broker]:
    broker_id, cluster = request.broker_id, request.cluster or DEFAULT_CLUSTER
    standing = require_standing(snapshot, broker_id, cluster)
    _require_understood(standing.grant)
    if request.approved:
        _require_understood(standing.manifest)
        kind = ChangeKind.CONSENT_APPROVED
        grant = standing.approve(request.capabilities, request.capability_hash)
    else:
        kind, grant = ChangeKind.CONSENT_REFUSED, standing.refuse(request.capabilities)
    return Edit(
        kind,
        [] if grant == standing.grant else [Entry("grant", broker_id, cluster, grant)],
        _about_broker(broker_id, cluster, standing, request.capabilities),
        describe(broker_id, cluster, Standing(standing.manifest, grant, standing.catalog)),
    )


def unregister(snapshot: Snapshot, request: UnregisterRequest) -> Edit[None]:
    broker_id, only = request.broker_id, request.cluster
    installation = snapshot.copy_of_broker(broker_id)
    if only or not installation.manifests:
        require_standing(snapshot, broker_id, only)
    entries = [
        Entry("manifest", broker_id, cluster, None)
        for cluster in installation.manifests
        if only in (None, cluster)
    ]
    for cluster, grant in installation.grants.items():
        if only in (None, cluster) and grant.accepted is not None:
            _require_understood(grant)
            refusals = Grant(refused=grant.refused) if grant.refused else None
            entries.append(Entry("grant", broker_id, cluster, refusals))
    subject = {"broker_id": broker_id, "cluster": only or SHARED}
    return Edit(ChangeKind.BROKER_UNREGISTERED, entries, subject, None)


def issue_token(
    snapshot: Snapshot, request: IssueTokenRequest, digest: str, now: float
) -> Edit[TokenInfo]:
    token = Token(digest, request.tenant, ISSUED, _amended(Terms(), request))
    return _put_token(ChangeKind.TOKEN_ISSUED, snapshot, token, now)


def update_token(snapshot: Snapshot, request: UpdateTokenRequest, now: float) -> Edit[TokenInfo]:
    token = _require_token(snapshot, request.token_id)
    if token.revoked:
        raise FailedPrecondition(f"token {token.token_id} is revoked for good; issue a new one")
    if token.source == FILE:
        raise FailedPrecondition(f"token {token.token_id} is in the tokens file; change it there")
    _require_understood(token)
    terms = replace(token.terms, **{field: getattr(Terms(), field) for field in request.clear})
    if request.active is not None:
        terms = replace(terms, active=request.active)
    updated = replace(token, terms=_amended(terms, request))
    edit = _put_token(ChangeKind.TOKEN_UPDATED, snapshot, updated, now)
    if replace(request, actor=None, caller=None) != UpdateTokenRequest(token_id=token.token_id):
        return edit
    # This is how `scopes: []` arrives over gRPC, which cannot tell an empty list from none.
    hint = 'the request changed nothing; to remove every scope, send clear: ["scopes"]'
    return edit._replace(result=replace(edit.result, warnings=(hint, *edit.result.warnings)))


def revoke_token(snapshot: Snapshot, request: RevokeTokenRequest, now: float) -> Edit[TokenInfo]:
    token = _require_token(snapshot, request.token_id)
    # A revoked token allows and limits nothing, so keys from a newer version can safely be lost.
    revoked = token if token.revoked else replace(token, revoked=True, unknown_keys=())
    return _put_token(ChangeKind.TOKEN_REVOKED, snapshot, revoked, now)


def _require_token(snapshot: Snapshot, token_id: str) -> Token:
    tenant = snapshot.tenants_by_token.get(token_id)
    if tenant is None:
        # The message leaves the id out, in case the caller sent the secret by mistake.
        raise NotFound("token_id is not the id of any token; ListTokens shows them")
    return tenant.tokens[token_id]


def _require_understood(document: PolicyDocument) -> None:
    if document.unknown_keys:
        raise FailedPrecondition(
            f"a newer authz stored {', '.join(document.unknown_keys)} here, which this version "
            "does not know; make the change through an upgraded server"
        )


def _amended(terms: Terms, request: TermsRequest[Any]) -> Terms:
    limits, agents = terms.limits | request.limits, request.browser_allowed_agents
    return replace(
        terms,
        scopes=terms.scopes if request.scopes is None else request.scopes,
        limits={name: limit for name, limit in limits.items() if limit != Limit()},
        expires_at=request.expires_at or terms.expires_at,
        browser_owner=request.browser_owner or terms.browser_owner,
        browser_allowed_agents=terms.browser_allowed_agents if agents is None else agents,
    )


def _put_token(kind: ChangeKind, snapshot: Snapshot, token: Token, now: float) -> Edit[TokenInfo]:
    before = tenant.tokens if (tenant := snapshot.tenants.get(token.tenant)) else {}
    token_id, scopes = token.token_id, tuple(sorted(token.terms.scopes))
    return Edit(
        kind,
        [] if token == before.get(token_id) else [Entry("token", token_id, "", token)],
        {"token_id": token_id, "tenant": token.tenant, "capabilities": scopes},
        Tenant(token.tenant, before | {token_id: token}).describe(token, now),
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
