"""Plans the changes to tokens."""

from typing import Any

from msgspec.structs import replace

from authz.errors import FailedPrecondition, NotFound
from authz.rules.budgets.limit_edits import amended, cleared
from authz.rules.budgets.windows import day_at
from authz.rules.policy.edits import Edit, limit_changes, require_understood
from authz.rules.policy.entries import Entry
from authz.rules.policy.snapshot import Snapshot
from authz.rules.requests import (
    IssueTokenRequest,
    RevokeTokenRequest,
    RotateTokenRequest,
    TermsRequest,
    UpdateTokenRequest,
)
from authz.rules.tenants.describing import Describer
from authz.rules.tenants.settings import LimitMaps
from authz.rules.tenants.tokens import (
    FILE,
    ISSUED,
    NOT_AN_ID,
    SECRET_PREFIX,
    Terms,
    Token,
    TokenInfo,
    TokenState,
    digest_of,
    token_id_of,
)
from authz.values.changes import ChangeKind


def issue_token(
    snapshot: Snapshot, request: IssueTokenRequest, digest: str, now: float
) -> Edit[TokenInfo]:
    token = Token(digest, request.tenant, ISSUED, _amended(Terms(), request), issued_on=day_at(now))
    return _put_token(ChangeKind.TOKEN_ISSUED, snapshot, token, now)


def update_token(snapshot: Snapshot, request: UpdateTokenRequest, now: float) -> Edit[TokenInfo]:
    token = _require_changeable(snapshot, request.token_id)
    terms = cleared(token.terms, request.clear)
    if request.active is not None:
        terms = replace(terms, active=request.active)
    updated = replace(token, terms=_amended(terms, request, merge=request.merge))
    edit = _put_token(ChangeKind.TOKEN_UPDATED, snapshot, updated, now)
    if replace(request, actor=None, caller=None) != UpdateTokenRequest(token_id=token.token_id):
        return edit
    # This is how `scopes: []` arrives over gRPC, which cannot tell an empty list from none.
    hint = 'the request changed nothing; to remove every scope, send clear: ["scopes"]'
    return edit._replace(result=replace(edit.result, warnings=(hint, *edit.result.warnings)))


def rotate_token(
    snapshot: Snapshot, request: RotateTokenRequest, digest: str, now: float
) -> Edit[TokenInfo]:
    """The result describes the new token."""
    old = _require_changeable(snapshot, request.token_id)
    if (state := old.state(now)) is not TokenState.ACTIVE:
        raise FailedPrecondition(f"token {old.token_id} is {state.name.lower()}; issue a new one")
    terms = cleared(old.terms, request.clear)
    terms = replace(terms, limits=amended(terms.limits, request.limits, merge=True))
    new = replace(old, digest=digest, terms=terms, first_id=old.counted_as, issued_on=day_at(now))
    ends_at = min(request.grace_ends_at, old.terms.expires_at or request.grace_ends_at)
    old = replace(old, terms=replace(old.terms, expires_at=ends_at))
    issued = _put_token(ChangeKind.TOKEN_ISSUED, snapshot, new, now)
    expiring = _put_token(ChangeKind.TOKEN_UPDATED, snapshot, old, now)
    tenant = snapshot.tenant(old.tenant).with_token(old).with_token(new)
    return Edit(
        issued.entries + expiring.entries,
        issued.audit + expiring.audit,
        Describer(tenant, now).token(new),
    )


def revoke_token(snapshot: Snapshot, request: RevokeTokenRequest, now: float) -> Edit[TokenInfo]:
    token = _require_token(snapshot, request.token_id)
    # A revoked token allows and limits nothing, so keys from a newer version can safely be lost.
    revoked = token if token.revoked else replace(token, revoked=True, unknown_keys=())
    return _put_token(ChangeKind.TOKEN_REVOKED, snapshot, revoked, now)


def _require_token(snapshot: Snapshot, token_id: str) -> Token:
    tenant = snapshot.tenants_by_token.get(token_id)
    if tenant is None:
        if (
            token_id.startswith(SECRET_PREFIX)
            or token_id_of(digest_of(token_id)) in snapshot.tenants_by_token
        ):
            raise NotFound(NOT_AN_ID)
        # The message leaves the id out, in case the caller sent the secret by mistake.
        raise NotFound("token_id is not the id of any token; ListTokens shows them")
    return tenant.tokens[token_id]


def _require_changeable(snapshot: Snapshot, token_id: str) -> Token:
    token = _require_token(snapshot, token_id)
    if token.revoked:
        raise FailedPrecondition(f"token {token_id} is revoked for good; issue a new one")
    if token.source == FILE:
        raise FailedPrecondition(f"token {token_id} is in the tokens file; change it there")
    require_understood(token)
    return token


def _amended(terms: Terms, request: TermsRequest[Any], *, merge: bool = False) -> Terms:
    agents, scopes = request.browser_allowed_agents, request.scopes
    if merge or scopes is None:
        scopes = terms.scopes.union(scopes or ())
    return replace(
        terms,
        scopes=scopes,
        limits=amended(terms.limits, request.limits, merge=merge),
        expires_at=request.expires_at or terms.expires_at,
        browser_owner=request.browser_owner or terms.browser_owner,
        browser_allowed_agents=terms.browser_allowed_agents if agents is None else agents,
        label=request.label or terms.label,
    )


def _put_token(kind: ChangeKind, snapshot: Snapshot, token: Token, now: float) -> Edit[TokenInfo]:
    tenant, token_id, terms = snapshot.tenant(token.tenant), token.token_id, token.terms
    before = tenant.tokens.get(token_id)
    old, new = (
        dict(LimitMaps(limits=each).amounts())
        for each in (before.terms.limits if before else {}, terms.limits)
    )
    audit = {
        "kind": kind,
        "token_id": token_id,
        "tenant": token.tenant,
        "capabilities": tuple(sorted(terms.scopes)),
        "changed_limits": limit_changes(old, new),
    }
    return Edit(
        [] if token == before else [Entry("token", token_id, "", token)],
        [audit],
        Describer(tenant.with_token(token), now).token(token),
    )
