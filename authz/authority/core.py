"""Answers validated requests: loads what the rules need, lets them decide, and stores the result.

The public Authority and the server both parse a request into its record, and then call this.
"""

import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import cache, partial
from math import inf
from typing import Annotated, Any, TypeVar

from msgspec.structs import replace

from authz.authority import queries
from authz.authority.charging import CheckPosting, load
from authz.authority.checking import Checker
from authz.authority.denials import Denials
from authz.authority.feed import Feed
from authz.authority.files import FilePath
from authz.authority.folder import FoldScheduler
from authz.authority.maintenance import Maintenance
from authz.authority.mirror import FollowerChecker, Leader, Mirror
from authz.authority.policy_files import Files
from authz.authority.policy_sync import PolicySync
from authz.authority.stale_prompts import unless_stale
from authz.authority.tickets import Tickets
from authz.errors import Unauthenticated, Unavailable
from authz.rules import requests
from authz.rules.brokers.catalog import Capability
from authz.rules.brokers.manifest import parse_manifest
from authz.rules.brokers.prompt import Broker, Permissions
from authz.rules.budgets.alerts import Alert
from authz.rules.budgets.events import Report
from authz.rules.budgets.ledger import Ledger
from authz.rules.budgets.limits import scopes_of
from authz.rules.budgets.reports import LimitStatus, UsageEvent, UsageRow
from authz.rules.pipeline.claim import Claim
from authz.rules.pipeline.explain import explain
from authz.rules.pipeline.permissions import permissions
from authz.rules.policy import broker_edits, tenant_edits, token_edits
from authz.rules.policy.config import Config
from authz.rules.policy.edits import Edit
from authz.rules.policy.snapshot import Snapshot
from authz.rules.readiness import Readiness, assess
from authz.rules.tenants.describing import TenantInfo
from authz.rules.tenants.tokens import SECRET_PREFIX, IssuedToken, TokenInfo, digest_of
from authz.scheduling.tasks import wait
from authz.store import open_store
from authz.store.pruning import Pruning
from authz.store.writer import Writer
from authz.values.changes import Change
from authz.values.decision import CheckRequest, Decision, Denial
from authz.values.denials import DenialGroup
from authz.values.explanation import Explanation
from authz.values.fields import whole_number_up_to
from authz.values.paging import Page
from authz.values.records import Request, operation_of
from authz.values.validation import read

Result = TypeVar("Result")

# The least is one day, because an idempotency key lasts only as long as its event.
_RetentionDays = Annotated[int, whole_number_up_to(10**5, least=1)]
_log_alert = partial(logging.getLogger("authz").warning, "%s")


class Core:
    """Its methods block, and threads may share it. A server awaits `checker` for the hot path."""

    def __init__(
        self,
        db: FilePath,
        *,
        tokens: FilePath | None = None,
        config: FilePath | None = None,
        retention_days: int | None = None,
        clock: Callable[[], float] = time.time,
        on_commit: Callable[[float], object] | None = None,
        leader: Leader | None = None,
        on_alert: Callable[[Alert], object] = _log_alert,
    ) -> None:
        retention_days = read(_RetentionDays | None, retention_days, at="retention_days")
        files = Files(tokens, config)
        self.clock = clock
        with ExitStack() as opened:
            self._store = opened.enter_context(closing(open_store(db)))
            # We store a clock reading at start-up, so that a short run leaves one too, and so that
            # a slow clock is noticed before it dates any usage. If this fails, maintenance soon
            # retries.
            with suppress(Unavailable), self._store.transaction() as transaction:
                # We wait for the lock, because note_time would give up if the lock were busy.
                transaction.session.lock("pruning")
                Pruning(clock(), retention_days).note_time(transaction)
            self._writer = opened.enter_context(closing(Writer(self._store, on_commit)))
            self._policy = PolicySync(self._store, self._writer, files, clock, follows=bool(leader))
            opened.pop_all()
        self.mirror = mirror = Mirror(leader, self._store, self._writer, clock) if leader else None
        self.denials = Denials(self._policy, self._writer, clock)
        self.tickets = Tickets(self._store, self._writer, clock)
        self._folder = folder = FoldScheduler(self._store, self._writer)
        parts = self._policy, self._writer, self.denials, clock, on_alert, folder.note_events
        self.checker = FollowerChecker(mirror, *parts) if mirror else Checker(*parts)
        self.feed = Feed(self._store, mirror.require_fresh if mirror else lambda: None)
        self._maintenance = Maintenance(
            self._policy, self._store, self._writer, self.denials, folder, clock, retention_days
        )

    def close(self) -> None:
        self.feed.close()
        self._maintenance.close()
        self._policy.close()
        self.checker.close()
        self.denials.close()
        self._folder.close()
        self._writer.close()
        self._store.close()

    @property
    def config(self) -> Config:
        return self._policy.config

    def reload(self) -> None:
        self._maintenance.reload()

    def readiness(self) -> Readiness:
        fault, open_circuits, standbys = None, [], 0
        try:
            self._snapshot()
            open_circuits = self._store.open_circuits(self.clock())
            standbys = self._store.engine.asynchronous_standbys()
        except Unavailable as error:
            fault = str(error)
        readiness = assess(fault, self.config, open_circuits, self._policy.files.refused())
        readiness = replace(readiness, asynchronous_standbys=standbys)
        if mirror := self.mirror:
            return replace(readiness, leader=mirror.leader.address, stale=mirror.staleness())
        return readiness

    def circuits_of(self, tenant: str) -> list[tuple[str, str, float]]:
        return self._store.circuits_of(tenant)

    def calls_in_flight(self, tenant: str) -> Counter[str]:
        """How many of the tenant's calls hold a slot, by capability."""
        return Counter(name for _, name in self._store.leased(tenant, self.clock()))

    def perform(self, request: Request[Result]) -> Result:
        if self.mirror:
            self.mirror.admit(request)
        result: Result = _handler(type(request))(self, request)
        return result

    # Deciding and charging

    def check(self, request: CheckRequest) -> Decision:
        decision = self.checker.cached(request)
        return wait(self.checker.check((request,), inf))[0] if decision is None else decision

    def batch_check(self, request: requests.BatchCheckRequest) -> list[Decision]:
        return wait(self.checker.check(request.checks, inf))

    def report(self, request: Report[Result]) -> Result:
        return wait(self.checker.report(request))

    usage = report_progress = report

    def explain(self, request: requests.ExplainRequest) -> Explanation:
        def load_ledger(claim: Claim) -> Ledger:
            return self._writer.run(
                lambda transaction: load(transaction, [CheckPosting([claim])], self.clock)[0]
            )

        return explain(request, self._snapshot(), self.clock(), load_ledger)

    def tenant_of(self, request: requests.TenantOfRequest) -> str:
        digest = digest_of(request.token or "")
        bearer = self._snapshot().authenticate(digest, request.gateway, self.clock())
        if isinstance(bearer, Denial):
            raise Unauthenticated(bearer.message)
        return bearer.tenant.name

    # Changing the policy

    def preview_register(self, request: requests.PreviewRegisterRequest) -> Broker:
        snapshot = self._snapshot()
        manifest = parse_manifest(requests.manifest_of(request), snapshot.config.catalog)
        return broker_edits.preview(snapshot, request, manifest)

    def register(self, request: requests.RegisterRequest) -> Broker:
        manifest = parse_manifest(requests.manifest_of(request), self._snapshot().config.catalog)
        plan = partial(broker_edits.register, request=request, manifest=manifest)
        return self._change(request, unless_stale(plan, request, self._snapshot(), self._store))

    def consent(self, request: requests.ConsentRequest) -> Broker:
        plan = partial(broker_edits.consent, request=request)
        return self._change(request, unless_stale(plan, request, self._snapshot(), self._store))

    def refuse_everywhere(self, request: requests.RefuseEverywhereRequest) -> list[Broker]:
        return self._change(request, lambda policy: broker_edits.refuse_everywhere(policy, request))

    def unregister(self, request: requests.UnregisterRequest) -> None:
        self._change(request, lambda snapshot: broker_edits.unregister(snapshot, request))

    def issue_token(self, request: requests.IssueTokenRequest) -> IssuedToken:
        return self._with_new_secret(request, token_edits.issue_token)

    def rotate_token(self, request: requests.RotateTokenRequest) -> IssuedToken:
        return self._with_new_secret(request, token_edits.rotate_token)

    def _with_new_secret(
        self, request: requests.ChangeRequest[IssuedToken], plan: Callable[..., Edit[TokenInfo]]
    ) -> IssuedToken:
        secret, now = SECRET_PREFIX + secrets.token_urlsafe(32), self.clock()
        token = self._change(request, lambda policy: plan(policy, request, digest_of(secret), now))
        return IssuedToken(secret, token.token_id, token.warnings)

    def update_token(self, request: requests.UpdateTokenRequest) -> TokenInfo:
        now = self.clock()
        return self._change(request, lambda policy: token_edits.update_token(policy, request, now))

    def revoke_token(self, request: requests.RevokeTokenRequest) -> TokenInfo:
        now = self.clock()
        return self._change(request, lambda policy: token_edits.revoke_token(policy, request, now))

    def update_tenant(self, request: requests.UpdateTenantRequest) -> TenantInfo:
        now = self.clock()
        return self._change(
            request, lambda policy: tenant_edits.update_tenant(policy, request, now)
        )

    def top_up(self, request: requests.TopUpRequest) -> requests.ToppedUp:
        now = self.clock()
        replayed, meter = self._change(request, lambda p: tenant_edits.top_up(p, request, now))
        budget = meter and meter.status(self._store.counters([meter], now), now)
        return requests.ToppedUp(replayed, budget)

    def release_calls(self, request: requests.ReleaseCallsRequest) -> requests.Released:
        self._snapshot().require_tenant(request.tenant)
        leased = self._store.leased(request.tenant, self.clock())
        matching = [each for each, name in leased if request.capability in scopes_of(name)]
        calls = wait(self.checker.release(request.tenant, matching))
        return self._change(request, lambda _: tenant_edits.calls_released(request, calls))

    # Reading

    def get_broker(self, request: requests.GetBrokerRequest) -> Broker:
        return queries.broker(self._snapshot(), request)

    def list_brokers(self, request: requests.ListBrokersRequest) -> Page[Broker]:
        return queries.brokers(self._snapshot(), request)

    def list_capabilities(self, request: requests.ListCapabilitiesRequest) -> list[Capability]:
        return queries.capabilities(self._snapshot().config.catalog, request)

    def list_permissions(self, request: requests.ListPermissionsRequest) -> Permissions:
        return permissions(request, self._snapshot(), self.clock())

    def list_tokens(self, request: requests.ListTokensRequest) -> Page[TokenInfo]:
        return queries.tokens(self._snapshot(), self._store, request, self.clock())

    def list_tenants(self, request: requests.ListTenantsRequest) -> Page[TenantInfo]:
        return queries.tenants(self._snapshot(), request, self.clock())

    def list_changes(self, request: requests.ListChangesRequest) -> Page[Change]:
        return queries.changes(self._store, request)

    def limits_status(self, request: requests.LimitsStatusRequest) -> Page[LimitStatus]:
        return queries.limits(self._snapshot(), self._store, request, self.clock())

    def usage_summary(self, request: requests.UsageSummaryRequest) -> Page[UsageRow]:
        return queries.summary(self._store, request, self.clock())

    def list_usage_events(self, request: requests.ListUsageEventsRequest) -> Page[UsageEvent]:
        return queries.events(self._store, request)

    def list_denials(self, request: requests.ListDenialsRequest) -> Page[DenialGroup]:
        self.denials.store()
        return queries.denials(self._store, request, self.clock())

    def _snapshot(self) -> Snapshot:
        return wait(self.checker.snapshot())

    def _change(
        self, request: requests.ChangeRequest[Any], plan: Callable[[Snapshot], Edit[Result]]
    ) -> Result:
        self._snapshot()  # This fails at once if the store is unusable, instead of queueing.
        return self._policy.change(request, plan)


@cache
def _handler(kind: type) -> Callable[[Core, Any], Any]:
    """The method of Core that is named after a request record."""
    method: Callable[[Core, Any], Any] = getattr(Core, operation_of(kind.__name__))
    return method
