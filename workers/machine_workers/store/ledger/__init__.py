"""Budgets, reservations and what was spent."""
