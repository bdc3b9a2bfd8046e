"""What every front door calls. It loads, lets the rules decide, and stores."""

import secrets
import time
from collections.abc import Callable
from itertools import count
from typing import Annotated, Any, Self

from authz.authority import charging, queries
from authz.authority.files import FilePath
from authz.authority.maintenance import Maintenance
from authz.authority.policy_sync import Files, PolicySync
from authz.errors import Unauthenticated, Unavailable
from authz.rules import requests
from authz.rules.brokers.catalog import Capability
from authz.rules.brokers.manifest import read_manifest
from authz.rules.brokers.prompt import Broker, describe
from authz.rules.budgets.events import Settlement, UsageRequest, new_reservation_id
from authz.rules.budgets.ledger import Ledger
from authz.rules.budgets.reports import LimitStatus, UsageEvent, UsageRow
from authz.rules.pipeline import explain, stages
from authz.rules.pipeline.reserve import Claim
from authz.rules.policy import edits, verdict_cache
from authz.rules.policy.entries import Change
from authz.rules.policy.snapshot import Snapshot
from authz.rules.readiness import Readiness, assess
from authz.rules.tenants.tokens import IssuedToken, TokenInfo, digest_of, token_id_of
from authz.store import Transaction, open_store
from authz.store.writer import Writer
from authz.transport.headers import request_ids
from authz.values.decision import CheckRequest, Decision, Denial
from authz.values.explanation import Explanation
from authz.values.fields import optional_name, whole_number_up_to
from authz.values.paging import Page
from authz.values.validation import declares, read, read_each, takes, within

DEFAULT_RETENTION_DAYS = 90
# At least a day, because an idempotency key lasts as long as its event.
_RetentionDays = Annotated[int, whole_number_up_to(10**5, least=1)]


class Authority:
    """The whole product, as a library. It is safe to share between threads.

    Each RPC is a method of the same name, and takes that RPC's fields as keyword arguments. A
    denial is a falsy Decision; anything else that is not a yes raises an AuthzError.
    """

    def __init__(
        self,
        db: FilePath,
        *,
        tokens: FilePath | None = None,
        config: FilePath | None = None,
        retention_days: int = DEFAULT_RETENTION_DAYS,
        clock: Callable[[], float] = time.time,
        on_commit: Callable[[float], object] | None = None,
    ) -> None:
        """`db` is an SQLite file, a postgresql:// URL, or ":memory:" for a throwaway store.

        The `tokens` and `config` files are reloaded when they change. Usage events are pruned
        after `retention_days`. `clock` gives Unix time. `on_commit` is told how many seconds each
        write transaction took.
        """
        retention_days = read(_RetentionDays, retention_days, at="retention_days")
        files = Files(tokens, config)
        self._clock = clock
        self._sequence, self._secret = count(), secrets.token_bytes(32)
        self._request_ids = request_ids()
        self._store = open_store(db)
        try:
            self._policy = PolicySync(self._store, files, clock())
        except BaseException:
            self._store.close()
            raise
        self._writer = Writer(self._store, on_commit)
        self._maintenance = Maintenance(self._policy, self._writer, clock, retention_days)

    def close(self) -> None:
        """Finish the writes that are under way, and release the store."""
        self._maintenance.close()
        self._writer.close()
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def reload(self) -> None:
        """Pick up changed files now, rather than within two seconds."""
        self._policy.reload(self._clock())

    def readiness(self) -> Readiness:
        """Whether the store is usable and, apart from that, which providers are not."""
        fault, open_circuits = self._writer.fault(), []
        try:
            if not fault:
                open_circuits = self._store.open_circuits()
        except Unavailable as error:
            fault = str(error)
        return assess(fault, self._policy.config, open_circuits, self._policy.files.refused())

    @takes(requests.TenantOfRequest)
    def tenant_of(self, request: requests.TenantOfRequest) -> str:
        """Whose working token and gateway these are. Raises Unauthenticated if nobody's."""
        digest = digest_of(request.token or "")
        bearer = stages.authenticate(self._snapshot(), digest, request.gateway, self._clock())
        if isinstance(bearer, Denial):
            raise Unauthenticated(bearer.message)
        return bearer[0].name

    def guards_target(self, capability: str) -> bool:
        """Whether a Check of this capability has its `target` judged."""
        return self._policy.config.guards_target(capability)

    @declares(CheckRequest)
    def check(self, /, **fields: object) -> Decision:
        """Decide one request. With a token, an allow is charged and on disk when it returns."""
        outcome = self._judge(fields, self._snapshot(), self._clock())
        return outcome if isinstance(outcome, Decision) else self._charge([outcome])[0]

    @declares(requests.BatchCheckRequest)
    def batch_check(self, /, **fields: object) -> list[Decision]:
        """Decide several requests in order. If one is malformed, none is charged."""
        checks, snapshot, now = (
            read(requests.UnreadBatch, fields).checks,
            self._snapshot(),
            self._clock(),
        )
        with within("checks"):
            outcomes = read_each(
                enumerate(checks), lambda _, check: self._judge(check, snapshot, now)
            )
        charged = iter(self._charge([each for each in outcomes if isinstance(each, Claim)]))
        return [each if isinstance(each, Decision) else next(charged) for each in outcomes]

    @takes(requests.ExplainRequest)
    def explain(self, request: requests.ExplainRequest) -> Explanation:
        """Show every stage of a Check, by the token's id. Charges nothing."""

        def load(claim: Claim) -> Ledger:
            return self._writer.run(lambda transaction: charging.load(transaction, [claim], []))

        return explain.explain(request, self._snapshot(), self._clock(), load)

    @takes(UsageRequest)
    def usage(self, request: UsageRequest) -> Settlement:
        """Replace a reservation's estimate with what the call really spent, once."""
        report = charging.Report(request, self._snapshot(), self._clock())
        settlement: Settlement = self._writer.submit(charging.post, report)
        return settlement

    @takes(requests.RegisterRequest)
    def register(self, request: requests.RegisterRequest) -> Broker:
        """Install or upgrade a broker."""
        manifest = read_manifest(request.manifest, self._snapshot().config.catalog)
        self._change(request, lambda snapshot: edits.register(snapshot, request, manifest))
        return self.get_broker(broker_id=request.broker_id, cluster=request.cluster)

    @takes(requests.ConsentRequest)
    def consent(self, request: requests.ConsentRequest) -> Broker:
        """Record the user's answer to the install prompt."""
        self._change(request, lambda snapshot: edits.consent(snapshot, request))
        return self.get_broker(broker_id=request.broker_id, cluster=request.cluster)

    @takes(requests.UnregisterRequest)
    def unregister(self, request: requests.UnregisterRequest) -> None:
        """Remove a broker's manifest and approvals. Refusals stay."""
        self._change(request, lambda snapshot: edits.unregister(snapshot, request))

    @takes(requests.GetBrokerRequest)
    def get_broker(self, request: requests.GetBrokerRequest) -> Broker:
        """One broker, as a cluster sees it."""
        standing = edits.require_standing(self._snapshot(), request.broker_id, request.cluster)
        return describe(request.broker_id, request.cluster, standing)

    @takes(requests.ListBrokersRequest)
    def list_brokers(self, request: requests.ListBrokersRequest) -> Page[Broker]:
        """The brokers that a cluster sees, without their manifests."""
        return queries.brokers(self._snapshot(), request)

    @takes(requests.ListCapabilitiesRequest)
    def list_capabilities(self, request: requests.ListCapabilitiesRequest) -> list[Capability]:
        """The catalog, or the named capabilities."""
        return queries.capabilities(self._snapshot().config.catalog, request)

    @takes(requests.LimitsStatusRequest)
    def limits_status(self, request: requests.LimitsStatusRequest) -> Page[LimitStatus]:
        """Today's budgets, and how much of each is used."""
        return queries.limits(self._snapshot(), self._store, request, self._clock())

    @takes(requests.UsageSummaryRequest)
    def usage_summary(self, request: requests.UsageSummaryRequest) -> Page[UsageRow]:
        """Usage summed over a range of days."""
        return queries.summary(self._store, request, self._clock())

    @takes(requests.ListUsageEventsRequest)
    def list_usage_events(self, request: requests.ListUsageEventsRequest) -> Page[UsageEvent]:
        """Admitted calls, oldest first."""
        return queries.events(self._store, request)

    @takes(requests.IssueTokenRequest)
    def issue_token(self, request: requests.IssueTokenRequest) -> IssuedToken:
        """Make a token. Its secret is returned once, and only its hash is stored."""
        secret = "brgw_" + secrets.token_urlsafe(32)
        digest = digest_of(secret)
        self._change(request, lambda _: edits.issue_token(request, digest))
        issued = self._describe_token(token_id_of(digest))
        return IssuedToken(secret, issued.token_id, issued.warnings)

    @takes(requests.UpdateTokenRequest)
    def update_token(self, request: requests.UpdateTokenRequest) -> TokenInfo:
        """Change what is given of an issued token, and keep the rest."""
        self._change(request, lambda snapshot: edits.update_token(snapshot, request))
        return self._describe_token(request.token_id)

    @takes(requests.RevokeTokenRequest)
    def revoke_token(self, request: requests.RevokeTokenRequest) -> TokenInfo:
        """End a token for good, whether it was issued or is in the tokens file."""
        self._change(request, lambda snapshot: edits.revoke_token(snapshot, request))
        return self._describe_token(request.token_id)

    @takes(requests.ListTokensRequest)
    def list_tokens(self, request: requests.ListTokensRequest) -> Page[TokenInfo]:
        """Tokens by id, without their secrets."""
        return queries.tokens(self._snapshot(), request, self._clock())

    @takes(requests.ListChangesRequest)
    def list_changes(self, request: requests.ListChangesRequest) -> Page[Change]:
        """Who changed which manifest, grant or token, oldest first."""
        return queries.changes(self._store, request)

    def _snapshot(self) -> Snapshot:
        if fault := self._writer.fault():
            raise Unavailable(fault)
        return self._policy.fresh()

    def _judge(self, check: Any, snapshot: Snapshot, now: float) -> Decision | Claim:
        """Validates the check, and takes it as far as it can go without the ledger."""
        verdicts, key = snapshot.verdicts, verdict_cache.key_of(check)
        try:
            if verdict := verdicts.get(key):
                request_id = optional_name(check.get("request_id")) or next(self._request_ids)
                return Decision(*verdict, request_id)
        except (TypeError, ValueError):
            pass  # `read` says what is wrong.

        request = read(CheckRequest, check)
        case = stages.Case(request, request.request_id or next(self._request_ids), snapshot, now)
        denial = stages.first_denial(case)
        if case.bearer and not denial:
            reservation_id = new_reservation_id(now, next(self._sequence), self._secret)
            return Claim(case, *case.bearer, reservation_id)
        decision = case.denied(denial) if denial else case.allowed()
        if key and not decision.obligations:
            verdicts.keep(key, decision)
        return decision

    def _charge(self, claims: list[Claim]) -> list[Decision]:
        return self._writer.submit(charging.post, claims, len(claims)) if claims else []

    def _change(
        self, request: requests.ChangeRequest, plan: Callable[[Snapshot], edits.Edit]
    ) -> None:
        def work(transaction: Transaction) -> None:
            snapshot = self._policy.caught_up(transaction.lock_policy)
            edit = plan(snapshot)
            if edit.entries:
                change = edit.as_change(request, snapshot.position.revision + 1, self._clock())
                transaction.put_policy(change, edit.entries)

        self._snapshot()  # fails at once if the store is unusable
        self._writer.run(work)

    def _describe_token(self, token_id: str) -> TokenInfo:
        tenant, token = edits.require_token(self._snapshot(), token_id)
        return tenant.describe(token, self._clock())
