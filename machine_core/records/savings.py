"""These are the ways in which a job may cost less than running every trial at the listed price."""

from typing import Literal

Tier = Literal["flex", "batch"]

# What reuse saves is what those runs cost then. What an early stop saves is an estimate, from the runs that were made.
Saving = Literal["reuse", "precision", "race", Tier]
