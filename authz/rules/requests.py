"""The arguments of every operation but Check and Usage. The protos document each field."""

from typing import Annotated, Any

from authz.rules.brokers.manifest import ManifestDocument
from authz.rules.budgets.limits import Limit
from authz.values.decision import BrowserOwner, CheckRequest, Question
from authz.values.fields import (
    MAX_LIST,
    CapabilityName,
    Count,
    Credential,
    Moment,
    Name,
    OptionalDay,
    OptionalName,
    one_of,
)
from authz.values.paging import PagedRequest
from authz.values.records import Record
from authz.values.validation import at_most

MAX_BATCH = 1000
GROUPINGS = ("tenant", "capability", "provider", "broker", "day")
CLEARABLE = ("scopes", "limits", "expires_at", "browser_owner", "browser_allowed_agents")

Capabilities = Annotated[tuple[CapabilityName, ...], at_most(MAX_LIST)]


class BatchCheckRequest(Record, kw_only=True):
    checks: Annotated[tuple[CheckRequest, ...], at_most(MAX_BATCH)] = ()


class UnreadBatch(Record, kw_only=True):
    """The same, with its checks left to be read one by one."""

    checks: Annotated[tuple[Any, ...], at_most(MAX_BATCH)] = ()


class ExplainRequest(Question, kw_only=True):
    token_id: Name | None = None


class TenantOfRequest(Record, kw_only=True):
    token: Credential | None = None
    gateway: Credential | None = None


class ChangeRequest(Record, kw_only=True):
    actor: OptionalName = None
    caller: OptionalName = None  # not on the wire: a front door sets it from the caller's key


class RegisterRequest(ChangeRequest, kw_only=True):
    broker_id: Name
    manifest: ManifestDocument
    cluster: OptionalName = None


class ConsentRequest(ChangeRequest, kw_only=True):
    broker_id: Name
    approved: bool
    capabilities: Capabilities = ()
    cluster: OptionalName = None
    capability_hash: OptionalName = None


class UnregisterRequest(ChangeRequest, kw_only=True):
    broker_id: Name
    cluster: OptionalName = None


class GetBrokerRequest(Record, kw_only=True):
    broker_id: Name
    cluster: OptionalName = None


class ListBrokersRequest(PagedRequest, kw_only=True):
    cluster: OptionalName = None


class ListCapabilitiesRequest(Record, kw_only=True):
    names: Capabilities = ()


class TermsRequest(ChangeRequest, kw_only=True):
    scopes: Annotated[frozenset[CapabilityName], at_most(MAX_LIST)] = frozenset()
    limits: dict[CapabilityName, Limit] = {}
    expires_at: Moment | None = None
    browser_owner: BrowserOwner | None = None
    browser_allowed_agents: Annotated[frozenset[Name], at_most(MAX_LIST)] | None = None


class IssueTokenRequest(TermsRequest, kw_only=True):
    tenant: Name


class UpdateTokenRequest(TermsRequest, kw_only=True):
    token_id: Name
    active: bool | None = None
    clear: tuple[Annotated[str, one_of(*CLEARABLE)], ...] = ()


class RevokeTokenRequest(ChangeRequest, kw_only=True):
    token_id: Name


class ListTokensRequest(PagedRequest, kw_only=True):
    tenant: OptionalName = None
    token_id: OptionalName = None


class ListChangesRequest(PagedRequest, kw_only=True):
    after_revision: Count = 0


class LimitsStatusRequest(PagedRequest, kw_only=True):
    tenant: OptionalName = None


class UsageSummaryRequest(PagedRequest, kw_only=True):
    tenant: OptionalName = None
    start_day: OptionalDay = None
    end_day: OptionalDay = None
    group_by: tuple[Annotated[str, one_of(*GROUPINGS)], ...] = ()


class ListUsageEventsRequest(PagedRequest, kw_only=True):
    tenant: OptionalName = None
    request_id: OptionalName = None
    start_time: Moment | None = None
    end_time: Moment | None = None
