"""One authority for capabilities, user consent and exact daily budgets.

The names below, `authz.client` and `authz.v1` are the public API. Every other module is internal.
"""

from typing import TYPE_CHECKING

from authz.brokers.catalog import Capability
from authz.brokers.consent import BrokerState
from authz.brokers.prompt import Broker
from authz.brokers.roles import PermissionRegistry
from authz.decision import (
    Browser,
    BrowserOwner,
    Budget,
    CapabilityDrifted,
    CheckRequest,
    Decision,
    Denied,
    Obligations,
    Reason,
    Target,
)
from authz.errors import (
    AlreadyExists,
    AuthzError,
    FailedPrecondition,
    Forbidden,
    InvalidArgument,
    NotFound,
    Unauthenticated,
    Unavailable,
)
from authz.explanation import Explanation, Stage, StageOutcome
from authz.paging import Page
from authz.policy import Change, ChangeKind
from authz.readiness import DegradedProvider, Readiness
from authz.tenants.budgets import Limit
from authz.tenants.reports import LimitStatus, UsageEvent, UsageRow
from authz.tenants.tokens import IssuedToken, TokenInfo, TokenState
from authz.tenants.usage import Attempt, Settlement, UsageStatus

if TYPE_CHECKING:
    from authz.authority import Authority
else:

    def __getattr__(name: str) -> object:
        # On first use, so that a bridge that wants only the client does not load the store.
        if name == "Authority":
            from authz.authority import Authority

            return Authority
        raise AttributeError(f"module 'authz' has no attribute {name!r}")


__all__ = [
    "AlreadyExists",
    "Attempt",
    "Authority",
    "AuthzError",
    "Broker",
    "BrokerState",
    "Browser",
    "BrowserOwner",
    "Budget",
    "Capability",
    "CapabilityDrifted",
    "Change",
    "ChangeKind",
    "CheckRequest",
    "Decision",
    "DegradedProvider",
    "Denied",
    "Explanation",
    "FailedPrecondition",
    "Forbidden",
    "InvalidArgument",
    "IssuedToken",
    "Limit",
    "LimitStatus",
    "NotFound",
    "Obligations",
    "Page",
    "PermissionRegistry",
    "Readiness",
    "Reason",
    "Settlement",
    "Stage",
    "StageOutcome",
    "Target",
    "TokenInfo",
    "TokenState",
    "Unauthenticated",
    "Unavailable",
    "UsageEvent",
    "UsageRow",
    "UsageStatus",
]
