"""Tokens, which are stored only as hashes, and the tenants that hold them."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum
from hashlib import sha256
from math import inf
from typing import NamedTuple

from authz.rules.budgets.limits import Allowance, Limit
from authz.values.decision import BrowserOwner, Denial, Reason, unsupported_policy
from authz.values.fields import CapabilityName, Moment, Name
from authz.values.records import PolicyDocument, Record

FILE, ISSUED = "file", "issued"
_UNLIMITED = Allowance()


class TokenState(StrEnum):
    """Whether a token works. UNSPECIFIED stands for a state that only a newer authz knows."""

    UNSPECIFIED = "TOKEN_STATE_UNSPECIFIED"
    ACTIVE = "TOKEN_STATE_ACTIVE"
    INACTIVE = "TOKEN_STATE_INACTIVE"
    EXPIRED = "TOKEN_STATE_EXPIRED"
    REVOKED = "TOKEN_STATE_REVOKED"


class Terms(Record, kw_only=True):
    """What a token allows."""

    scopes: frozenset[CapabilityName] = frozenset()
    limits: dict[CapabilityName, Limit] = {}
    active: bool = True
    expires_at: Moment | None = None
    browser_owner: BrowserOwner | None = None
    browser_allowed_agents: frozenset[Name] | None = None


def digest_of(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()


def token_id_of(digest: str) -> str:
    return "tok_" + digest[:20]


class Token(PolicyDocument):
    digest: str
    tenant: str
    source: str
    terms: Terms
    revoked: bool = False

    @property
    def token_id(self) -> str:
        return token_id_of(self.digest)

    def state(self, now: float) -> TokenState:
        if self.revoked:
            return TokenState.REVOKED
        if not self.terms.active:
            return TokenState.INACTIVE
        if self.terms.expires_at and self.terms.expires_at.timestamp() <= now:
            return TokenState.EXPIRED
        return TokenState.ACTIVE

    def judge_bearer(self, gateway: str | None, now: float) -> Denial | None:
        """Denies unless the token is active and belongs to the tenant that `gateway` names."""
        if denial := _DENIALS.get(self.state(now)):
            return denial
        if gateway != self.tenant:
            # The tenant's name would help a thief, and the gateway may be a misplaced secret.
            cause = "is not the token's tenant" if gateway else "is missing"
            remedy = "send the tenant's slug as gateway, or as X-Blackrack-Gateway"
            return Denial(Reason.GATEWAY_MISMATCH, f"the gateway {cause}; {remedy}")
        if self.unknown_keys:
            return unsupported_policy(f"token {self.token_id}", self.unknown_keys)
        return None


_DENIALS = {
    TokenState.REVOKED: Denial(Reason.TOKEN_REVOKED, "the token was revoked; issue a new one"),
    TokenState.INACTIVE: Denial(Reason.TOKEN_REVOKED, "the token is inactive; set active to true"),
    TokenState.EXPIRED: Denial(Reason.TOKEN_EXPIRED, "the token has expired; issue a new one"),
}


class TokenInfo(Record):
    """A token as operators see it. `admin.proto` documents every field."""

    token_id: str
    tenant: str
    state: TokenState
    source: str
    scopes: tuple[str, ...]
    limits: dict[str, Limit]
    warnings: tuple[str, ...]
    expires_at: datetime | None = None
    browser_owner: BrowserOwner | None = None
    browser_allowed_agents: tuple[str, ...] | None = None


class IssuedToken(Record):
    """A new token. This is the only time that its secret is shown."""

    token: str
    token_id: str
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        return f"IssuedToken(token_id={self.token_id!r}, warnings={self.warnings!r}, ...)"


class Tenant:
    """All of one tenant's tokens. It is replaced, never changed, when one of them changes."""

    __slots__ = ("_allowances", "name", "tokens", "unsupported")

    def __init__(self, name: str, tokens: dict[str, Token]) -> None:
        self.name, self.tokens = name, tokens
        self.unsupported = tuple(token for token in tokens.values() if token.unknown_keys)
        # A cache: the start and end of a time in which no token expires, and the allowances then.
        self._allowances: tuple[float, float, dict[str, Allowance]] = (inf, -inf, {})

    def live_tokens(self, now: float) -> Iterator[Token]:
        return (token for token in self.tokens.values() if token.state(now) is TokenState.ACTIVE)

    def allowance(self, capability: str, now: float) -> Allowance:
        """Budgets belong to the tenant, so the strictest limit among its active tokens applies."""
        since, until, allowances = self._allowances
        if not since <= now < until:
            self._allowances = since, until, allowances = self._merge_limits(now)
        return allowances.get(capability, _UNLIMITED)

    def warnings(self, token: Token, now: float) -> tuple[str, ...]:
        """Describes the token's settings that are valid but probably unintended."""
        if token.state(now) is not TokenState.ACTIVE:
            return ()
        scopes, limits = token.terms.scopes, token.terms.limits
        unscoped = [
            f"the limit on {name} gives no access, since {name} is not among the scopes"
            for name in sorted(limits.keys() - scopes)
        ]
        overruled = [
            f"another of the tenant's tokens has a stricter limit on {name}, and that one holds"
            for name in sorted(scopes)
            if Allowance.strictest([limits.get(name, Limit())]) != self.allowance(name, now)
        ]
        unknown = (
            [unsupported_policy("this token", token.unknown_keys).message]
            if token.unknown_keys
            else []
        )
        return (*unknown, *unscoped, *overruled)

    def describe(self, token: Token, now: float) -> TokenInfo:
        terms = token.terms
        agents = terms.browser_allowed_agents
        return TokenInfo(
            token_id=token.token_id,
            tenant=token.tenant,
            state=token.state(now),
            source=token.source,
            scopes=tuple(sorted(terms.scopes)),
            limits=dict(sorted(terms.limits.items())),
            warnings=self.warnings(token, now),
            expires_at=terms.expires_at,
            browser_owner=terms.browser_owner,
            browser_allowed_agents=None if agents is None else tuple(sorted(agents)),
        )

    def _merge_limits(self, now: float) -> tuple[float, float, dict[str, Allowance]]:
        limits = defaultdict(set)
        for token in self.live_tokens(now):
            for capability, limit in token.terms.limits.items():
                limits[capability].add(limit)
        expiries = [
            token.terms.expires_at.timestamp()
            for token in self.tokens.values()
            if token.terms.expires_at
        ]
        return (
            max((expiry for expiry in expiries if expiry <= now), default=-inf),
            min((expiry for expiry in expiries if expiry > now), default=inf),
            {capability: Allowance.strictest(each) for capability, each in limits.items()},
        )


class Bearer(NamedTuple):
    """An authenticated token, with its tenant as it was at that moment.

    Keeping the tenant means that a revocation in mid-Check cannot remove the token's own limits.
    """

    tenant: Tenant
    token: Token

    def judge(self, capability: str, now: float) -> Denial | None:
        """Denies a capability outside the token's scopes, or under limits that cannot be read."""
        for other in self.tenant.unsupported:  # Any active token's limits bind the whole tenant.
            if other.state(now) is TokenState.ACTIVE:
                return unsupported_policy(f"token {other.token_id}", other.unknown_keys)
        if capability in self.token.terms.scopes:
            return None
        return Denial(
            Reason.SCOPE_MISSING,
            f"token {self.token.token_id} has no scope {capability}; add it to the token's scopes",
        )
