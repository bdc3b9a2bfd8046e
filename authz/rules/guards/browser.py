"""Browser sessions: who owns them, and how much they may cost."""

from authz.rules.budgets.limits import Limit, smallest
from authz.rules.tenants.tokens import Terms
from authz.values.decision import Browser, BrowserOwner, Denial, Obligations, Reason

PREFIX = "browser:"


def judge(asked: Browser, terms: Terms, capability: str) -> Denial | Obligations:
    """Checks the agent and the resource's owner, and clamps the session to the token's caps.

    An owner that is pinned on the token overrides the agent and user in the request.
    """
    owner = terms.browser_owner
    if owner is None and asked.agent and asked.user:
        owner = BrowserOwner(agent=asked.agent, user=asked.user)

    agent = owner.agent if owner else asked.agent
    if terms.browser_allowed_agents is not None and agent not in terms.browser_allowed_agents:
        who = f"agent {agent}" if agent else "a request without browser.agent"
        return Denial(
            Reason.BROWSER_AGENT_NOT_ALLOWED,
            f"{who} may not use this token; add the agent to its browser_allowed_agents",
        )
    if asked.resource_owner and asked.resource_owner != owner:
        return Denial(
            Reason.BROWSER_OWNER_MISMATCH,
            "the browser resource belongs to another agent or user; only its owner may use it",
        )

    caps = terms.limits.get(capability, Limit())
    return Obligations(
        max_session_cost_usd=smallest(asked.max_session_cost_usd, caps.max_session_cost_usd),
        max_raw_timeout_minutes=smallest(asked.raw_timeout_minutes, caps.max_raw_timeout_minutes),
        browser_owner=owner,
    )
