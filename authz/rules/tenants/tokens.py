"""Tokens, which are stored only as hashes."""

from datetime import datetime
from enum import StrEnum
from hashlib import sha256

from authz.errors import InvalidArgument
from authz.rules.budgets.limits import Limit, Limits
from authz.values.decision import BrowserOwner, Denial, Reason, unsupported_policy
from authz.values.fields import CapabilityName, Moment, Name
from authz.values.records import PolicyDocument, Record

FILE, ISSUED = "file", "issued"
SECRET_PREFIX = "brgw_"  # Every issued secret has it. One from the tokens file may not.
NOT_AN_ID = "that is a token's secret, not its id; `authz tokens list` shows ids, which begin tok_"


class TokenState(StrEnum):
    """Whether a token works. UNSPECIFIED stands for a state that only a newer authz knows."""

    UNSPECIFIED = "TOKEN_STATE_UNSPECIFIED"
    ACTIVE = "TOKEN_STATE_ACTIVE"
    INACTIVE = "TOKEN_STATE_INACTIVE"
    EXPIRED = "TOKEN_STATE_EXPIRED"
    REVOKED = "TOKEN_STATE_REVOKED"


class Terms(Record, kw_only=True):
    """What a token allows, and what its owner calls it."""

    scopes: frozenset[CapabilityName] = frozenset()
    limits: Limits = {}
    active: bool = True
    expires_at: Moment | None = None
    browser_owner: BrowserOwner | None = None
    browser_allowed_agents: frozenset[Name] | None = None
    label: Name | None = None

    def __post_init__(self) -> None:
        # Labels are stored, and viewers can read them.
        if self.label and SECRET_PREFIX in self.label:
            raise InvalidArgument.at("label", "looks like a token's secret, so it is not stored")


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
    first_id: str = ""  # for a token that a rotation issued, the id of the first in its line
    issued_on: str = ""  # a day in UTC

    @property
    def token_id(self) -> str:
        return token_id_of(self.digest)

    @property
    def counted_as(self) -> str:
        """The name of its `per_token` counters, which a rotation keeps."""
        return self.first_id or self.token_id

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
    label: str = ""
    issued_on: str = ""
    last_used_on: str = ""


class IssuedToken(Record):
    """A new token. This is the only time that its secret is shown."""

    token: str
    token_id: str
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        return f"IssuedToken(token_id={self.token_id!r}, warnings={self.warnings!r}, ...)"
