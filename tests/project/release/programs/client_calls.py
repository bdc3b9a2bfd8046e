"""Makes every call of the client, and checks the answers. Usage: ADDRESS KEY sync|async."""

import asyncio
import inspect
import json
import re
import sys
from contextlib import AsyncExitStack, contextmanager
from datetime import UTC, datetime

import authz
from authz import BrokerState, ChangeKind, Reason, StageOutcome, TokenState, UsageStatus
from authz.client import AsyncClient, Client
from authz.v1 import admin_pb2, service_pb2


class Awaited:
    """Lets one script drive both clients, and notes which methods it has called."""

    def __init__(self, client):
        self._client, self.called = client, set()

    def __getattr__(self, name):
        async def call(**fields):
            self.called.add(name)
            result = getattr(self._client, name)(**fields)
            return await result if inspect.isawaitable(result) else result

        return call


async def enter(stack, manager):
    if hasattr(manager, "__aenter__"):
        return await stack.enter_async_context(manager)
    return stack.enter_context(manager)


@contextmanager
def raises(kind):
    try:
        yield
    except kind:
        return
    raise AssertionError(f"{kind.__name__} was not raised")


def expect(actual, expected):
    assert actual == expected, f"expected {expected!r}, got {actual!r}"


async def use_brokers(client):
    manifest = {
        "capabilities": ["network", "scheduler"],
        "role_defs": {"editor": {"caps": ["net*"]}},
    }
    prompt = await client.register(broker_id="notes", manifest=manifest, actor="ann")
    expect((prompt.state, prompt.added), (BrokerState.PENDING, ("network", "scheduler")))
    answer = {"broker_id": "notes", "capability_hash": prompt.capability_hash}
    broker = await client.consent(**answer, capabilities=["scheduler"], approved=False)
    expect(broker.state, BrokerState.PARTIAL)
    broker = await client.consent(**answer, capabilities=["scheduler", "network"], approved=True)
    expect(broker.state, BrokerState.ACTIVE)
    expect((await client.get_broker(broker_id="notes")).manifest, manifest)

    checks = [{"broker_id": "notes", "capability": c} for c in ("network", "rooms.delete")]
    expect((await client.check(**checks[0], role="editor")).allowed, True)
    decisions = await client.batch_check(checks=checks)
    expect([each.reason for each in decisions], [Reason.ALLOWED, Reason.NOT_REQUESTED])
    outcomes = {each.name: each.outcome for each in (await client.explain(**checks[1])).stages}
    expect((outcomes["token"], outcomes["broker"]), (StageOutcome.SKIPPED, StageOutcome.DENIED))

    await client.register(broker_id="notes", manifest={"capabilities": ["network", "ledger"]})
    expect([each.state for each in await client.list_brokers()], [BrokerState.DRIFTED])
    with raises(authz.CapabilityDrifted):
        (await client.check(**checks[0])).require()
    with raises(authz.FailedPrecondition):
        await client.consent(**answer, approved=True)
    expect(await client.unregister(broker_id="notes"), None)
    with raises(authz.NotFound):
        await client.get_broker(broker_id="notes")

    expect("network" in [each.name for each in await client.list_capabilities()], True)
    with raises(authz.InvalidArgument):
        await client.list_capabilities(names=["no.such"])


async def use_budgets(client):
    limits = {"search:web": {"requests_day": 3, "units_day": 100, "cost_usd_day": 1}}
    issued = await client.issue_token(tenant="acme", scopes=["search:web"], limits=limits)
    search = {"token": issued.token, "gateway": "acme", "capability": "search:web"}

    first = await client.check(**search, units=10, cost_usd=0.25, idempotency_key="first")
    expect((first.allowed, first.tenant, first.budget.units_remaining), (True, "acme", 90))
    expect(first.budget.resets_at, datetime(2030, 1, 16, tzinfo=UTC))
    with raises(authz.AlreadyExists):
        await client.check(**search, units=11, idempotency_key="first")
    for duplicate in (False, True):
        settled = await client.usage(reservation_id=first.reservation_id, units=4)
        expect((settled.duplicate, settled.budget.units_remaining), (duplicate, 96))

    async with AsyncExitStack() as stack:
        call = await enter(stack, await client.spend(**search, provider="brave"))
        call.fail_over("perplexity")
        call.units, call.cost_usd = 6, 0.5
    with raises(ConnectionError):
        async with AsyncExitStack() as stack:
            await enter(stack, await client.spend(**search))
            raise ConnectionError
    with raises(authz.Denied):
        async with AsyncExitStack() as stack:
            await enter(stack, await client.spend(**search))
    denial = await client.check(**search)
    expect((denial.reason, denial.budget.requests_remaining), (Reason.REQUEST_BUDGET_EXHAUSTED, 0))
    explanation = await client.explain(token_id=issued.token_id, capability="search:web")
    expect(
        (explanation.reason, explanation.stages[0].outcome), (denial.reason, StageOutcome.PASSED)
    )

    # `spend` only logs a report that fails, so the events must show that each one arrived.
    page = await client.list_usage_events(page_size=2)
    events = [*page, *await client.list_usage_events(page_token=page.next_page_token)]
    statuses = [UsageStatus.UNSPECIFIED, UsageStatus.OK, UsageStatus.UPSTREAM_ERROR]
    expect([(each.reported, each.status) for each in events], [(True, each) for each in statuses])
    expect([each.provider for each in events[1].earlier_attempts], ["brave"])
    rows = await client.limits_status(tenant="acme")
    expect([(each.requests_used, each.cost_usd_remaining) for each in rows], [(3, 0.25)])
    rows = await client.usage_summary(group_by=["tenant"])
    expect([(each.tenant, each.units, each.upstream_errors) for each in rows], [("acme", 10, 2)])


async def use_tokens(client):
    issued = await client.issue_token(tenant="globex", scopes=["browser:cloud"])
    owner = authz.BrowserOwner(agent="scout", user="ann")
    token = await client.update_token(token_id=issued.token_id, browser_owner=owner)
    expect((token.state, list(token.scopes)), (TokenState.ACTIVE, ["browser:cloud"]))
    decision = await client.check(token=issued.token, gateway="globex", capability="browser:cloud")
    expect(decision.obligations.browser_owner, owner)

    past = datetime(2020, 1, 1, tzinfo=UTC)
    token = await client.update_token(token_id=issued.token_id, expires_at=past)
    expect((token.state, token.expires_at), (TokenState.EXPIRED, past))
    token = await client.update_token(token_id=issued.token_id, active=False, clear=["expires_at"])
    expect(token.state, TokenState.INACTIVE)
    expect((await client.revoke_token(token_id=issued.token_id)).state, TokenState.REVOKED)
    expect([each.token_id for each in await client.list_tokens(tenant="globex")], [issued.token_id])


async def main(address, key, flavour):
    kind = {"sync": Client, "async": AsyncClient}[flavour]
    async with AsyncExitStack() as stack:
        client = Awaited(await enter(stack, kind(address, key=key, timeout=30)))
        for use in (use_brokers, use_budgets, use_tokens):
            await use(client)
        expect({each.kind for each in await client.list_changes()}, set(ChangeKind))
        with raises(authz.Unauthenticated):
            await Awaited(await enter(stack, kind(address, key="wrong"))).list_brokers()

    rpcs = [
        re.sub("(?<=.)(?=[A-Z])", "_", method.name).lower()
        for module in (service_pb2, admin_pb2)
        for service in module.DESCRIPTOR.services_by_name.values()
        for method in service.methods
    ]
    return {"not called": sorted({*rpcs, "spend"} - client.called)}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(main(*sys.argv[1:]))))
