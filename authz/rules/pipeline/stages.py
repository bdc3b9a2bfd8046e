"""The stages of a Check that need only the policy, in order. The first denial is the answer.

The provider and budget stages need the ledger, and follow in `metering.py`.
"""

from typing import Final, Literal

from msgspec.structs import replace

from authz.rules.brokers.consent import Standing
from authz.rules.brokers.installation import DEFAULT_CLUSTER
from authz.rules.guards import browser, payment, targets
from authz.rules.policy.snapshot import Snapshot
from authz.rules.tenants.tokens import Tenant, Token, digest_of
from authz.values.decision import (
    Browser,
    CheckRequest,
    Decision,
    Denial,
    Obligations,
    Reason,
    Target,
)
from authz.values.fields import is_metered

SKIPPED: Final = False
Outcome = Denial | Literal[False] | None  # None is a pass


class Case:
    """One request on its way through the stages, with what they have found so far."""

    # Known once the token and the gateway agree. The tenant is held as it was then, so that a
    # revocation in mid-Check cannot take the token's own limits out from under it.
    bearer: tuple[Tenant, Token] | None = None
    standing: Standing | None = None
    obligations: Obligations | None = None

    def __init__(
        self, request: CheckRequest, request_id: str, snapshot: Snapshot, now: float
    ) -> None:
        self.request, self.request_id, self.snapshot, self.now = request, request_id, snapshot, now
        self.config = snapshot.config
        self.digest = digest_of(request.token) if request.token else None

    def denied(self, denial: Denial) -> Decision:
        return denial.as_decision(self.request_id, self.bearer[0].name if self.bearer else None)

    def allowed(self) -> Decision:
        """The allow of a request that has no token, and so nothing to charge."""
        return Decision(
            True, Reason.ALLOWED, self.grounds(), self.request_id, obligations=self.obligations
        )

    def grounds(self) -> str:
        request = self.request
        who = f"tenant {self.bearer[0].name}" if self.bearer else ""
        if request.broker_id:
            who = f"broker {request.broker_id}" + (who and f", for {who},")
        if request.role:
            who = f"role {request.role} of {who}"
        return f"{who} may use {request.capability}"


def token_stage(case: Case) -> Outcome:
    request = case.request
    if case.digest is None:
        named = request.token is not None or request.gateway is not None
        if named or request.broker_id is None or is_metered(request.capability):
            return Denial(Reason.TOKEN_MISSING, _token_missing(request))
        return SKIPPED
    bearer = authenticate(case.snapshot, case.digest, request.gateway, case.now)
    if isinstance(bearer, Denial):
        return bearer
    case.bearer = bearer
    return bearer[1].judge_scope(request.capability)


def authenticate(
    snapshot: Snapshot, digest: str, gateway: str | None, now: float
) -> Denial | tuple[Tenant, Token]:
    bearer = snapshot.find_token(digest)
    if bearer is None:
        return Denial(Reason.TOKEN_UNKNOWN, "the token is not known; check it, or issue a new one")
    return bearer[1].judge_bearer(gateway, now) or bearer


def _token_missing(request: CheckRequest) -> str:
    if is_metered(request.capability):
        return f"{request.capability} is metered; send the tenant's token and gateway"
    return "the request has no token; send a token and gateway, or only a broker_id"


def broker_stage(case: Case) -> Outcome:
    request = case.request
    if request.broker_id is None:
        return SKIPPED
    case.standing = case.snapshot.standing(request.broker_id, request.cluster)
    if case.standing is None:
        return Denial(
            Reason.BROKER_UNKNOWN,
            f"broker {request.broker_id} has no manifest in cluster "
            f"{request.cluster or DEFAULT_CLUSTER}; register it",
        )
    return case.standing.judge(request.broker_id, request.capability, request.role)


def role_stage(case: Case) -> Outcome:
    if case.request.role is None or case.standing is None:
        return SKIPPED
    return case.standing.manifest.roles.judge(case.request.role, case.request.capability)


def browser_stage(case: Case) -> Outcome:
    request = case.request
    if case.bearer is None or not request.capability.startswith(browser.PREFIX):
        return SKIPPED
    verdict = browser.judge(request.browser or Browser(), case.bearer[1].terms, request.capability)
    if isinstance(verdict, Denial):
        return verdict
    case.obligations = verdict
    return None


def target_stage(case: Case) -> Outcome:
    request = case.request
    if not (request.target or case.config.guards_target(request.capability)):
        return SKIPPED
    service = case.config.service_by_capability.get(request.capability)
    target = request.target or Target()
    verdict = targets.judge(target, request.content, service, request.capability)
    if isinstance(verdict, Denial):
        return verdict
    case.obligations = replace(
        case.obligations or verdict, url=verdict.url, max_response_bytes=verdict.max_response_bytes
    )
    return None


def payment_stage(case: Case) -> Outcome:
    request = case.request
    url = request.target.url if request.target else ""
    if not (request.content or request.path or url):
        return SKIPPED
    # The parser drops tabs and newlines, so the URL that is fetched can differ from the one given.
    normalised = case.obligations.url if case.obligations else None
    return payment.judge(request.content, request.path, url, normalised or url)


STAGES = (token_stage, broker_stage, role_stage, browser_stage, target_stage, payment_stage)


def first_denial(case: Case) -> Denial | None:
    for stage in STAGES:
        if denial := stage(case):
            return denial
    return None
