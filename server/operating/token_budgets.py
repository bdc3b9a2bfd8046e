"""The `per_token` budgets of each of a tenant's active tokens.

LimitsStatus shows only the fullest token's. That token may have been revoked or rotated since, and
it does not tell whether the tenant has another token with room.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from authz import BudgetStatus, TokenInfo, paginate
from authz.api.operations import Operations
from authz.rules.budgets.counters import TOKEN


class TokenBudgets:
    def __init__(self, authority: Operations, active: Iterable[TokenInfo]) -> None:
        # For each scope, the budgets of every token that has it.
        self._holders: dict[str, list[list[BudgetStatus]]] = defaultdict(list)
        for token in active:
            for row in paginate(authority.limits_status, token_id=token.token_id):
                if row.capability in token.scopes:
                    own = (each for each in row.budgets if each.subject == TOKEN)
                    # A rotated token's counters bear the id of the token that it replaced.
                    named = [replace(each, subject_id=token.token_id) for each in own]
                    self._holders[row.capability].append(named)

    def fullest_last(self) -> list[BudgetStatus]:
        every = (each for tokens in self._holders.values() for own in tokens for each in own)
        return sorted(every, key=lambda budget: budget.used)

    def stopping_a_scope(self, is_spent: Callable[[BudgetStatus], bool]) -> Iterator[BudgetStatus]:
        """The spent budgets of each scope for which no token has room."""
        for tokens in self._holders.values():
            if all(spent := [list(filter(is_spent, own)) for own in tokens]):
                yield from (each for own in spent for each in own)
