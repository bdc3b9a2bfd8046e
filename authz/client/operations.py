"""The RPCs as methods, declared once: blocking on a Client, awaited on an AsyncClient."""

from collections.abc import Callable, Coroutine
from inspect import signature
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from authz.client.exchange import Exchange
from authz.rules import requests
from authz.rules.brokers.catalog import Capability
from authz.rules.brokers.prompt import Broker
from authz.rules.budgets.events import Settlement, UsageRequest
from authz.rules.budgets.reports import LimitStatus, UsageEvent, UsageRow
from authz.rules.policy.entries import Change
from authz.rules.tenants.tokens import IssuedToken, TokenInfo
from authz.transport.protobuf import RPCS
from authz.values.decision import CheckRequest, Decision
from authz.values.explanation import Explanation
from authz.values.paging import Page
from authz.values.validation import read

if TYPE_CHECKING:
    from authz.client.clients import AsyncClient, Client

P = ParamSpec("P")
Result = TypeVar("Result")


class _Operation(Generic[P, Result]):
    def __init__(self, request_type: Callable[P, object], result_type: type[Result]) -> None:
        self._request_type: Any = request_type
        self._result_type = result_type

    def __set_name__(self, owner: type, name: str) -> None:
        self._rpc, self._signature = RPCS[name], signature(self._request_type)

    @overload
    def __get__(self, client: "Client", owner: type) -> Callable[P, Result]: ...
    @overload
    def __get__(
        self, client: "AsyncClient", owner: type
    ) -> Callable[P, Coroutine[Any, Any, Result]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        def call(**fields: object) -> Any:
            request = read(self._request_type, fields)
            return client._send(Exchange(self._rpc, request, self._result_type, client.timeout))

        call.__signature__ = self._signature  # type: ignore[attr-defined]
        return call


class Operations:
    """Each takes its RPC's fields as keyword arguments, as the Authority's method does."""

    check = _Operation(CheckRequest, Decision)
    batch_check = _Operation(requests.BatchCheckRequest, list[Decision])
    usage = _Operation(UsageRequest, Settlement)
    register = _Operation(requests.RegisterRequest, Broker)
    consent = _Operation(requests.ConsentRequest, Broker)
    unregister = _Operation(requests.UnregisterRequest, type(None))
    get_broker = _Operation(requests.GetBrokerRequest, Broker)
    list_brokers = _Operation(requests.ListBrokersRequest, Page[Broker])
    list_capabilities = _Operation(requests.ListCapabilitiesRequest, list[Capability])
    limits_status = _Operation(requests.LimitsStatusRequest, Page[LimitStatus])
    usage_summary = _Operation(requests.UsageSummaryRequest, Page[UsageRow])
    list_usage_events = _Operation(requests.ListUsageEventsRequest, Page[UsageEvent])
    issue_token = _Operation(requests.IssueTokenRequest, IssuedToken)
    update_token = _Operation(requests.UpdateTokenRequest, TokenInfo)
    revoke_token = _Operation(requests.RevokeTokenRequest, TokenInfo)
    list_tokens = _Operation(requests.ListTokensRequest, Page[TokenInfo])
    list_changes = _Operation(requests.ListChangesRequest, Page[Change])
    explain = _Operation(requests.ExplainRequest, Explanation)
