"""The rules that need the ledger: replays, providers and budgets, and settling up."""

from collections.abc import Sequence
from hashlib import sha256

from msgspec.structs import replace

from authz.errors import AlreadyExists
from authz.rules.brokers.installation import DEFAULT_CLUSTER
from authz.rules.budgets.events import Event
from authz.rules.budgets.ledger import Ledger
from authz.rules.budgets.limits import Spend
from authz.rules.budgets.windows import day_at
from authz.rules.guards import browser
from authz.rules.pipeline.stages import SKIPPED, Case, Outcome
from authz.rules.providers.ladders import cost_of, is_enabled
from authz.rules.tenants.tokens import Tenant, Token, digest_of
from authz.values.decision import Decision, Denial, Reason


class Claim:
    """A case that passed every stage up to payment. All that needs no lock is worked out here."""

    def __init__(self, case: Case, tenant: Tenant, token: Token, reservation_id: str) -> None:
        request = case.request
        self.case, self.token, self.reservation_id = case, token, reservation_id
        self.day = day_at(case.now)
        self.counter_key = self.day.name, tenant.name, request.capability
        self.allowance = tenant.allowance(request.capability, case.now)
        self.content_hash = sha256(request.content.encode()).hexdigest() if request.content else ""

        metered = case.config.serving(request.capability)
        self.rungs = metered.rungs(only=request.provider)
        self.units = metered.default_units if request.units is None else request.units
        self.cost_usd = request.cost_usd
        self.free = False
        if case.obligations and request.capability.startswith(browser.PREFIX):
            self.free = bool(request.browser and request.browser.resource_owner)
            if case.obligations.max_session_cost_usd is not None:
                self.cost_usd = case.obligations.max_session_cost_usd

        self.key_hash = self.fingerprint = None
        if request.idempotency_key:
            # Callers build keys from whatever they have to hand, content and URLs included.
            self.key_hash = digest_of(request.idempotency_key)[:32]
            self.fingerprint = self._fingerprint()

    def estimate(self, providers: tuple[str, ...]) -> Spend:
        if self.free:
            return Spend()
        price = self.case.config.providers.get(providers[0]) if providers else None
        return Spend(1, self.units, cost_of(self.cost_usd, price, self.units, otherwise=0))

    def _fingerprint(self) -> str:
        request = self.case.request
        cluster = request.cluster or DEFAULT_CLUSTER
        who = request.capability, request.broker_id, cluster, request.role, request.provider
        # What was asked, and not what it was clamped to: a cap may change between two tries.
        asked = request.browser.max_session_cost_usd if request.browser else None
        what = request.units, request.cost_usd, asked, self.free
        return digest_of("\n".join(map(ascii, who + what)))[:32]


def reserve(claims: Sequence[Claim], ledger: Ledger) -> list[Decision]:
    """Decide each claim in order. A misused idempotency key fails them all, before any charge."""
    firsts: dict[tuple[str, str], Claim] = {}
    for claim in claims:
        if claim.key_hash:
            key = claim.token.tenant, claim.key_hash
            first = ledger.events_by_key.get(key) or firsts.get(key, claim)
            if not claim.case.request.dry_run:
                firsts.setdefault(key, claim)
            if first.fingerprint != claim.fingerprint:
                raise AlreadyExists(
                    "idempotency_key was used with another capability, broker, cluster, role, "
                    "provider or estimate; give each call a key of its own"
                )
    return [_decide(claim, ledger) for claim in claims]


def _decide(claim: Claim, ledger: Ledger) -> Decision:
    case, request = claim.case, claim.case.request
    if claim.key_hash and (first := ledger.events_by_key.get((claim.token.tenant, claim.key_hash))):
        return _replay(claim, first, ledger)

    providers = usable_providers(claim, ledger)
    if denial := provider_stage(claim, providers, ledger):
        return case.denied(denial)

    used, estimate = ledger.counters[claim.counter_key], claim.estimate(providers)
    if denial := budget_stage(claim, estimate, ledger):
        return replace(case.denied(denial), budget=claim.allowance.remaining(used, claim.day))

    if request.dry_run:
        return _allowed(claim, None, used.plus(estimate), providers)
    ledger.record(_admitted(claim, estimate, _offer(claim, providers, ledger)))
    return _allowed(claim, claim.reservation_id, ledger.counters[claim.counter_key], providers)


def _replay(claim: Claim, first: Event, ledger: Ledger) -> Decision:
    if first.status is not None:
        message = "the call with this idempotency_key has been reported; a new call needs a new key"
        return claim.case.denied(Denial(Reason.ALREADY_SETTLED, message))
    providers = tuple(provider for provider, _ in first.offered)
    decision = _allowed(claim, first.reservation_id, ledger.counters[claim.counter_key], providers)
    return replace(decision, replayed=True)


def usable_providers(claim: Claim, ledger: Ledger) -> tuple[str, ...]:
    case = claim.case
    return tuple(
        provider
        for provider in claim.rungs or ()
        if is_enabled(provider, case.config.providers)
        and ledger.circuit(case.request.capability, provider).admits(case.now)
    )


def provider_stage(claim: Claim, usable: tuple[str, ...], ledger: Ledger) -> Outcome:
    if claim.rungs is None:
        return SKIPPED
    if usable:
        return None
    case, request = claim.case, claim.case.request
    causes = [
        f"{provider} is failing and will be tried again in {until - case.now:.0f} s"
        if is_enabled(provider, case.config.providers)
        and (until := ledger.circuit(request.capability, provider).open_until)
        else f"{provider} is disabled in the configuration"
        for provider in claim.rungs or ()
    ]
    cause = ", ".join(causes) or f"{request.provider} is not on its ladder"
    return Denial(Reason.NO_PROVIDER, f"no provider can serve {request.capability}: {cause}")


def budget_stage(claim: Claim, estimate: Spend, ledger: Ledger) -> Outcome:
    if claim.free:
        return None
    used = ledger.counters[claim.counter_key]
    return claim.allowance.judge(used, estimate, claim.case.request.capability, claim.day)


def _offer(claim: Claim, providers: tuple[str, ...], ledger: Ledger) -> tuple[tuple[str, int], ...]:
    """Take the probe of each open circuit, and note the epochs that the call is admitted in."""
    case, capability = claim.case, claim.case.request.capability
    offered = []
    for provider in providers:
        circuit = ledger.circuit(capability, provider)
        circuit = circuit.after_admission(case.now, case.config.breakers)
        ledger.move_circuit(capability, provider, circuit)
        offered.append((provider, circuit.epoch))
    return tuple(offered)


def _admitted(claim: Claim, estimate: Spend, offered: tuple[tuple[str, int], ...]) -> Event:
    case = claim.case
    return Event(
        reservation_id=claim.reservation_id,
        request_id=case.request_id,
        admitted_at=case.now,
        day=claim.day.name,
        tenant=claim.token.tenant,
        token_id=claim.token.token_id,
        capability=case.request.capability,
        broker_id=case.request.broker_id or "",
        provider=offered[0][0] if offered else "",
        requests=estimate.requests,
        units=estimate.units,
        cost_nanos=estimate.cost_nanos,
        content_hash=claim.content_hash,
        key_hash=claim.key_hash,
        fingerprint=claim.fingerprint,
        offered=offered,
    )


def _allowed(
    claim: Claim, reservation_id: str | None, used: Spend, providers: tuple[str, ...]
) -> Decision:
    case = claim.case
    return Decision(
        allowed=True,
        reason=Reason.ALLOWED,
        message=case.grounds(),
        request_id=case.request_id,
        tenant=claim.token.tenant,
        reservation_id=reservation_id,
        budget=claim.allowance.remaining(used, claim.day),
        obligations=case.obligations,
        providers=providers,
    )
