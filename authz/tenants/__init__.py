"""The budget engine: tokens, daily budgets and the record of what was spent."""
