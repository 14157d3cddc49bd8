"""The ledger holds budgets, reservations and what was spent."""
