"""The /v1 routes, which take and return the fields of the RPCs."""

from functools import partial

from authz import Decision, Forbidden
from authz.rules.budgets.events import Settlement, UsageRequest
from authz.rules.requests import TenantOfRequest, read_check
from authz.scheduling.tasks import in_event_loop
from authz.transport.headers import KEY, can_echo, credentials
from authz.transport.http_guard import refuse_null_identities
from authz.values.validation import read

from ..dispatch.callers import Caller
from .endpoints import Endpoint, Exchange, Fields

_A_TENANT = Caller("", "viewer")


async def _register(exchange: Exchange) -> Fields:
    caller = exchange.admit()
    return await exchange.perform(caller, await exchange.fields())


async def _check(exchange: Exchange) -> Decision:
    caller, fields = exchange.admit(), await exchange.fields()
    refuse_null_identities(fields)
    checks = (read_check(fields),)
    (decision,) = await in_event_loop(exchange.dispatcher.check(checks, caller, exchange.headers))
    if can_echo(decision.request_id):
        exchange.request_id = decision.request_id
    return decision


async def _usage(exchange: Exchange) -> Settlement:
    exchange.admit()
    request = read(UsageRequest, await exchange.fields())
    return await in_event_loop(exchange.dispatcher.usage(request))


async def _report(exchange: Exchange) -> Fields:
    """Accepts a caller's key, or a tenant's own token, which shows only that tenant."""
    presented = credentials(exchange.headers)
    caller = _A_TENANT if presented and KEY not in exchange.headers else exchange.admit()
    fields = exchange.query(lists=["group_by"])
    if presented:
        tenant_of = partial(exchange.dispatcher.core.tenant_of, read(TenantOfRequest, presented))
        tenant = await exchange.blocking(tenant_of)
        if fields.get("tenant", "") not in ("", tenant):
            raise Forbidden("a tenant's token shows only that tenant")
        fields["tenant"] = tenant
    return await exchange.perform(caller, fields)


ENDPOINTS = (
    Endpoint(["POST"], "/v1/check", "check", _check),
    Endpoint(["POST"], "/v1/register", "register", _register),
    Endpoint(["POST"], "/v1/usage", "usage", _usage),
    Endpoint(["GET"], "/v1/usage/summary", "usage_summary", _report),
    Endpoint(["GET"], "/v1/limits/status", "limits_status", _report),
)
