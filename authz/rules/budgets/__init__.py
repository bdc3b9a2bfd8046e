"""Budgets: windows, limits, and the ledger of what was spent."""
