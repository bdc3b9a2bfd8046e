"""The stages of a Check. `STAGES`, at the end, gives their order, and the first denial wins.

A policy stage needs only the snapshot, and runs without a lock. A ledger stage needs the tenant's
counters, so it runs later, inside the transaction that charges the call.
"""

from collections.abc import Callable, Sequence
from typing import Final, Literal, NamedTuple

from msgspec.structs import replace

from authz.rules.brokers import hosts
from authz.rules.brokers.installation import no_manifest
from authz.rules.budgets.ledger import Ledger
from authz.rules.budgets.limits import CEILING, MEASURES, Spend
from authz.rules.budgets.meters import binding
from authz.rules.guards import browser, payment, sessions, targets, tools
from authz.rules.pipeline.case import Case
from authz.rules.pipeline.claim import Claim
from authz.rules.pipeline.observing import enforced
from authz.rules.providers.ladders import is_enabled
from authz.rules.tenants.tenant import Bearer
from authz.values.decision import Browser, CheckRequest, Denial, Reason, Target
from authz.values.explanation import StageOutcome
from authz.values.fields import is_metered

PASSED: Final = StageOutcome.PASSED
SKIPPED: Final = StageOutcome.SKIPPED
Outcome = Denial | Literal[StageOutcome.PASSED, StageOutcome.SKIPPED]


def _token(case: Case) -> Outcome:
    request = case.request
    if case.token_digest is None:
        named = request.token is not None or request.gateway is not None
        if named or request.broker_id is None or is_metered(request.capability):
            return Denial(Reason.TOKEN_MISSING, _token_missing(request))
        return SKIPPED
    bearer = case.snapshot.authenticate(
        case.token_digest, request.gateway, case.now, any_gateway=request.gateway_optional
    )
    if isinstance(bearer, Denial):
        return bearer
    case.bearer = bearer
    denial = bearer.judge(request.capability, case.now)
    if not denial and request.capability in case.config.tool_scope_prefixes:
        denial = _tool_scope(case, bearer)
    if not denial and request.model:
        denial = bearer.tenant.judge_model(request.model)
    if request.mcp_session is not None:
        key = sessions.key_of(bearer.tenant.name, request.capability, case.snapshot.secret)
        case.session_key = key
        if request.mcp_session and not sessions.is_sealed_with(request.mcp_session, key):
            denial = denial or sessions.NOT_THE_TENANTS
    return denial or PASSED


def _tool_scope(case: Case, bearer: Bearer) -> Denial | None:
    """This belongs to the token stage, so that observe mode never waives a missing scope."""
    request, config = case.request, case.config
    service = config.service_by_capability[request.capability]
    if request.tool is None:
        return tools.judge_unnamed_tool(request, service)
    denial = bearer.judge(
        tools.scope(config.tool_prefixes[request.capability], request.tool), case.now
    )
    if denial and (unlisted := tools.judge_listing(request, service)):
        # A tenant is shown only what comes before the first semicolon, so both causes go there.
        cause, *fixes = denial.message.split("; ")
        other_cause, other_fix = unlisted.message.rsplit("; ", 1)
        return Denial(denial.reason, "; ".join([f"{cause}, and {other_cause}", *fixes, other_fix]))
    return denial


def _token_missing(request: CheckRequest) -> str:
    if is_metered(request.capability):
        return f"{request.capability} is metered; send the tenant's token and gateway"
    return "the request has no token; send a token and gateway, or only a broker_id"


def _broker(case: Case) -> Outcome:
    request = case.request
    if request.broker_id is None:
        return SKIPPED
    case.standing = case.snapshot.standing(request.broker_id, request.cluster)
    if case.standing is None:
        return Denial(Reason.BROKER_UNKNOWN, no_manifest(request.broker_id, request.cluster))
    for name in (request.capability, request.action) if request.action else (request.capability,):
        is_unlisted = case.config.strict_names and not case.standing.spells_out(name)
        if is_unlisted or case.standing.is_misspelt(name):
            return case.standing.deny_unknown(name)
        if denial := case.standing.judge(request.broker_id, name, request.role):
            return denial
    return PASSED


def _role(case: Case) -> Outcome:
    request, standing = case.request, case.standing
    if standing is None or request.broker_id is None:
        return SKIPPED
    if request.role is not None:
        name = request.action or request.capability
        return standing.judge_role(request.broker_id, request.role, name) or PASSED
    if request.as_broker or not standing.manifest.role_defs:
        return SKIPPED
    return Denial(
        Reason.ROLE_MISSING,
        f"broker {request.broker_id} defines roles; send the role that acts, "
        "or as_broker if the broker acts for itself",
    )


def _browser(case: Case) -> Outcome:
    request = case.request
    if case.bearer is None or not request.capability.startswith(browser.PREFIX):
        return SKIPPED
    asked = request.browser or Browser()
    verdict = browser.judge(asked, case.bearer, request.capability, is_partial=case.is_partial)
    if isinstance(verdict, Denial):
        return verdict
    case.obligations = verdict
    return PASSED


def _target(case: Case) -> Outcome:
    request = case.request
    if not (request.target or case.config.guards_target(request.capability)):
        return SKIPPED
    service = case.config.service_by_capability.get(request.capability)
    if service and (case.is_partial or request.free):
        service = replace(service, require_url=False)
    target = request.target or Target()
    # A service may waive the URL. With no service, the manifest's hosts need one to judge.
    needs_url = service is None or targets.names_a_url(target)
    if request.capability == hosts.NETWORK and case.standing and needs_url:
        rules = case.standing.manifest.host_rules
        verdict = hosts.judge_target(target, rules, request.broker_id or "")
        if isinstance(verdict, Denial):
            return verdict
        if service is None:
            if target.origin is not None:  # Only a service can list origins.
                return targets.origin_not_allowed(request.capability)
            case.oblige(verdict)
            return PASSED
    verdict = targets.judge(target, request.content, service, request.capability)
    if isinstance(verdict, Denial):
        return verdict
    case.oblige(verdict)
    return (service and tools.judge_listing(request, service)) or PASSED


def _payment(case: Case) -> Outcome:
    request = case.request
    if request.content_unreadable:
        return payment.UNREADABLE
    url = request.target.url if request.target else ""
    if not (request.content or request.path or url):
        return SKIPPED
    if (refuses := case.config.serving(request.capability).payment) == "off":
        return SKIPPED
    # The URL parser drops tabs and newlines, so both the given and the parsed URL are scanned.
    parsed = case.obligations.url if case.obligations else None
    urls = request.path, url, parsed or url
    return payment.judge(request.content, *urls, codes=refuses == "all") or PASSED


def _provider(claim: Claim, ledger: Ledger) -> Outcome:
    if claim.rungs is None:
        return SKIPPED
    if claim.usable_providers(ledger):
        return PASSED
    case, request = claim.case, claim.case.request
    causes = [
        f"{provider} is failing and will be tried again in {until - case.now:.0f} s"
        if is_enabled(provider, case.config.providers)
        and (until := claim.shut_until(provider, ledger))
        else f"{provider} is disabled in the configuration"
        for provider in claim.rungs
    ]
    cause = ", ".join(causes) or f"{request.provider} is not on its ladder"
    return Denial(Reason.NO_PROVIDER, f"no provider can serve {request.capability}: {cause}")


def _budget(claim: Claim, ledger: Ledger) -> Outcome:
    estimate = claim.estimate(ledger)
    if claim.free:
        return PASSED
    if meter := binding(claim.meters, ledger.counters, estimate):
        return meter.denial(ledger.counters, estimate)
    return _price_missing(claim) or _ceiling(claim, ledger, estimate) or PASSED


def _price_missing(claim: Claim) -> Denial | None:
    """A call that counted as $0 would never reach a limit in dollars."""
    if not claim.unpriced:
        return None
    return Denial(
        Reason.PRICE_MISSING,
        f"{claim.case.request.capability} has a limit in dollars, but {claim.unpriced}",
    )


def _ceiling(claim: Claim, ledger: Ledger, estimate: Spend) -> Denial | None:
    today = ledger.counters[claim.day].used
    if sum(today) + sum(estimate) >= CEILING:
        for measure in MEASURES:
            if today[measure.place] + max(estimate[measure.place], 1) > CEILING:
                message = f"{measure.name}_day has reached what a counter can hold"
                return Denial(measure.reason, message)
    return None


class PolicyStage(NamedTuple):
    name: str
    judge: Callable[[Case], Outcome]
    passed: str  # what Explain says when the stage passes
    skipped: str


class LedgerStage(NamedTuple):
    name: str
    judge: Callable[[Claim, Ledger], Outcome]
    passed: str
    skipped: str


STAGES = (
    PolicyStage("token", _token, "the token is active and has the scope", "no token is needed"),
    PolicyStage(
        "broker", _broker, "the broker may do this in cluster {cluster}", "no broker is named"
    ),
    PolicyStage("role", _role, "the role's caps include it", "there is no role of a known broker"),
    PolicyStage(
        "browser",
        _browser,
        "the agent and the owner are allowed{as_given}",
        "not a browser call with a working token",
    ),
    PolicyStage(
        "target", _target, "the host, origin and size are allowed{as_given}", "no service guards it"
    ),
    PolicyStage(
        "payment",
        _payment,
        "no payment data was found",
        "there is no content or URL, or the guard is off",
    ),
    LedgerStage(
        "provider",
        _provider,
        "it can be served by {providers}",
        "there is no ladder, or {uncharged}",
    ),
    LedgerStage("budget", _budget, "the call fits every budget{left_out}", "{uncharged}"),
)

_Judges = Sequence[tuple[str, Callable[[Case], Outcome]]]
_POLICY_JUDGES = [stage[:2] for stage in STAGES if isinstance(stage, PolicyStage)]
_LEDGER_JUDGES = [stage[:2] for stage in STAGES if isinstance(stage, LedgerStage)]


def token_denial(case: Case) -> Denial | None:
    outcome = _token(case)
    return outcome if isinstance(outcome, Denial) else None


def passes_broker_and_role(case: Case) -> bool:
    return not any(isinstance(judge(case), Denial) for judge in (_broker, _role))


def identity_denial(case: Case) -> Denial | None:
    """Runs only the stages about who makes the call: its token, its broker and its role."""
    return first_policy_denial(case, _POLICY_JUDGES[:3])


def first_policy_denial(case: Case, judges: _Judges = _POLICY_JUDGES) -> Denial | None:
    for name, judge in judges:
        outcome = judge(case)
        if outcome is PASSED or outcome is SKIPPED:
            continue
        if denial := enforced(name, outcome, case):
            return denial
    return None


def first_ledger_denial(claim: Claim, ledger: Ledger) -> Denial | None:
    for name, judge in _LEDGER_JUDGES:
        if (outcome := judge(claim, ledger)) is not PASSED and outcome is not SKIPPED:
            # Only the last stage can be observed, so no later stage is skipped. An observed budget
            # has no limit, but its counters must still fit in the store.
            estimate = claim.estimate(ledger)
            return enforced(name, outcome, claim.case) or _ceiling(claim, ledger, estimate)
    return None
