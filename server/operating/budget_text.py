"""The wording of a budget and its amounts."""

from authz import BudgetStatus, TokenInfo
from authz.rules.budgets.counters import TENANT
from authz.rules.budgets.limits import amounts_in
from authz.rules.budgets.meters import PLAN

from .text import dollars, dollars_left, formatted

NEARLY_FULL = 0.8


def amount_text(limit: str, amount: float) -> str:
    """Formats an amount in the measure of `limit`, which is a key of a Limit."""
    return dollars(amount) if "cost_usd" in limit else formatted(int(amount))


def left_text(budget: BudgetStatus) -> str:
    left = budget.remaining
    return dollars_left(left) if "cost_usd" in budget.limit else amount_text(budget.limit, left)


def fullness(budget: BudgetStatus) -> float:
    return budget.used / budget.amount if budget.amount else 1


def percent_used(budget: BudgetStatus) -> int:
    """Rounds down, so that only an exhausted budget shows 100."""
    return int(round(100 * fullness(budget), 12))  # In floats, 100 * 0.29 is just under 29.


def measure_of(budget: BudgetStatus) -> str:
    """The field of a UsageRow that the budget counts. It is empty for a concurrent limit."""
    return budget.limit.rpartition("_")[0]


def subject_text(budget: BudgetStatus) -> str:
    if budget.subject == TENANT:
        return TENANT
    if budget.subject_id:
        return f"{budget.subject} {budget.subject_id}"
    return f"calls with no {budget.subject}" if budget.used else f"each {budget.subject}"


def name_text(budget: BudgetStatus) -> str:
    whose = "" if budget.subject == TENANT else f" for {subject_text(budget)}"
    return f"{budget.limit} on {budget.capability}{whose}"


def source_text(budget: BudgetStatus) -> str:
    if budget.source == TENANT:
        return "tenant settings"
    return f"plan {budget.plan}" if budget.source == PLAN else f"token {budget.source}"


def limit_text(subject: str, scope: str, limit: str, amount: float) -> str:
    whose = "" if subject == TENANT else f" for each {subject}"
    return f"{amount_text(limit, amount)} {limit} on {scope}{whose}"


def lifted_limits_text(token: TokenInfo) -> str:
    """A token's limits bind its whole tenant, so revoking it can leave the tenant uncapped."""
    limits = ", ".join(limit_text(TENANT, *each) for each in amounts_in(token.limits))
    return f"its limits will no longer bind the tenant's other tokens: {limits}"


def duration_text(seconds: int) -> str:
    minutes, hours, days = seconds // 60, seconds // 3600, seconds // 86_400
    if days:
        return f"{days} d {hours % 24} h"
    if hours:
        return f"{hours} h {minutes % 60} min"
    return f"{minutes} min" if minutes else f"{seconds} s"


def budget_facts(budget: BudgetStatus) -> dict[str, object]:
    """Everything about a budget but its name, by label."""
    amount, settled, held, topped_up = (
        amount_text(budget.limit, each)
        for each in (budget.amount, budget.settled, budget.held, budget.topped_up)
    )
    facts: dict[str, object] = {
        "Set by": source_text(budget),
        "Amount": amount + (f", of which {topped_up} is a top-up" if budget.topped_up else ""),
    }
    ends = f"{formatted(budget.resets_at)} (in {duration_text(budget.seconds_left)})"
    if not budget.window_seconds:
        return facts | {"In flight": held, "First lease ends": ends if budget.held else None}
    used = f"{settled} settled" + (f", {held} held by unreported calls" if budget.held else "")
    return facts | {"Used": used, "Left": left_text(budget), "Resets": ends}
