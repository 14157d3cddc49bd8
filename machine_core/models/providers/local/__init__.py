"""A real model with no key: downloaded once, and served by llama.cpp to all of this user's processes on this host."""

from machine_core.models.providers.local.download import DEFAULT_MODEL, prepare
from machine_core.models.providers.local.shared import SLOTS
from machine_core.models.providers.local.slots import slot

__all__ = ["DEFAULT_MODEL", "SLOTS", "prepare", "slot"]
