"""The /v1 routes, which take and return the fields of the RPCs."""

from functools import partial
from typing import Any

from authz import Forbidden
from authz.transport.headers import KEY, can_echo, credentials
from authz.transport.http_guard import refuse_unset

from ..dispatch.callers import Caller
from ..dispatch.dispatcher import Fields
from .endpoints import Endpoint, Exchange

_A_TENANT = Caller("", "viewer")


async def _post(exchange: Exchange) -> Fields:
    caller = exchange.admit()
    return await exchange.perform(caller, await exchange.fields())


async def _check(exchange: Exchange) -> Any:
    caller, fields = exchange.admit(), await exchange.fields()
    refuse_unset(fields)
    dispatcher, headers = exchange.dispatcher, exchange.headers
    if credentials(headers) or dispatcher.may_wait([fields]):
        decision = await exchange.blocking(
            partial(dispatcher.perform, "check", fields, caller, headers)
        )
    else:  # The hop to another thread would cost more than the decision.
        decision = dispatcher.perform("check", fields, caller, headers)
    if can_echo(decision.request_id):
        exchange.request_id = decision.request_id
    return decision


async def _report(exchange: Exchange) -> Fields:
    """For a caller's key, or for a tenant's own token, which shows that tenant alone."""
    presented = credentials(exchange.headers)
    caller = _A_TENANT if presented and KEY not in exchange.headers else exchange.admit()
    fields = exchange.query(lists=["group_by"])
    if presented:
        tenant = await exchange.blocking(
            partial(exchange.dispatcher.authority.tenant_of, **presented)
        )
        if fields.get("tenant", "") not in ("", tenant):
            raise Forbidden("a tenant's token shows only that tenant")
        fields["tenant"] = tenant
    return await exchange.perform(caller, fields)


ENDPOINTS = (
    Endpoint(["POST"], "/v1/check", "check", _check),
    Endpoint(["POST"], "/v1/register", "register", _post),
    Endpoint(["POST"], "/v1/usage", "usage", _post),
    Endpoint(["GET"], "/v1/usage/summary", "usage_summary", _report),
    Endpoint(["GET"], "/v1/limits/status", "limits_status", _report),
)
