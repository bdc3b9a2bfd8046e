"""A dry run with its working shown: every stage, also those after the first denial."""

from collections.abc import Callable

from msgspec.structs import asdict

from authz.rules.brokers.installation import DEFAULT_CLUSTER
from authz.rules.budgets.ledger import Ledger
from authz.rules.pipeline import reserve
from authz.rules.pipeline.reserve import Claim
from authz.rules.pipeline.stages import SKIPPED, STAGES, Case, Outcome
from authz.rules.policy.snapshot import Snapshot
from authz.rules.requests import ExplainRequest
from authz.values.decision import CheckRequest, Denial
from authz.values.explanation import Explanation, Stage, StageOutcome

# For each stage: what a pass means, and why it would not run.
_WORDS = {
    "token": ("the token is active and has the scope", "no token is needed"),
    "broker": ("the broker may do this in cluster {cluster}", "no broker is named"),
    "role": ("the role's caps include it", "there is no role of a known broker"),
    "browser": ("the agent and the owner are allowed", "not a browser call with a working token"),
    "target": ("the host, origin and size are allowed", "no service guards it"),
    "payment": ("no payment data was found", "there is no content or URL"),
    "provider": ("it can be served by {providers}", "there is no ladder, or no working token"),
    "budget": ("the call fits today's budgets", "there is no working token"),
}


def explain(
    request: ExplainRequest, snapshot: Snapshot, now: float, load: Callable[[Claim], Ledger]
) -> Explanation:
    case = _case_of(request, snapshot, now)
    outcomes = [stage(case) for stage in STAGES]
    decision = next((case.denied(each) for each in outcomes if each), None)
    providers: tuple[str, ...] = ()
    if case.bearer:
        claim = Claim(case, *case.bearer, reservation_id="")
        ledger = load(claim)
        providers = reserve.usable_providers(claim, ledger)
        outcomes += (
            reserve.provider_stage(claim, providers, ledger),
            reserve.budget_stage(claim, claim.estimate(providers), ledger),
        )
        if decision is None:
            (decision,) = reserve.reserve([claim], ledger)
    else:
        outcomes += SKIPPED, SKIPPED
    if decision is None:
        decision = case.allowed()

    facts = {"cluster": request.cluster or DEFAULT_CLUSTER, "providers": ", ".join(providers)}
    return Explanation(
        allowed=decision.allowed,
        reason=decision.reason,
        message=decision.message,
        stages=tuple(_stage(*each, facts) for each in zip(_WORDS, outcomes, strict=True)),
        tenant=decision.tenant,
        budget=decision.budget,
        obligations=decision.obligations,
        providers=decision.providers,
    )


def _case_of(request: ExplainRequest, snapshot: Snapshot, now: float) -> Case:
    fields = asdict(request)
    fields["dry_run"] = True
    # An unknown id stands in for a digest that no token has.
    digest = token_id = fields.pop("token_id")
    if tenant := snapshot.tenants_by_token.get(token_id):
        digest = tenant.tokens[token_id].digest
        if request.gateway is None:
            fields["gateway"] = tenant.name
    case = Case(CheckRequest(**fields), request.request_id or "", snapshot, now)
    case.digest = digest
    return case


def _stage(name: str, outcome: Outcome, facts: dict[str, str]) -> Stage:
    if isinstance(outcome, Denial):
        return Stage(name, StageOutcome.DENIED, outcome.message, outcome.reason)
    passed, skipped = _WORDS[name]
    if outcome is SKIPPED:
        return Stage(name, StageOutcome.SKIPPED, skipped)
    return Stage(name, StageOutcome.PASSED, passed.format(**facts))
