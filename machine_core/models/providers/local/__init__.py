"""A real model needs no key here. It is downloaded once, and llama.cpp serves it to all of this user's processes."""

from machine_core.models.providers.local.download import DEFAULT_MODEL, prepare
from machine_core.models.providers.local.shared import SLOTS
from machine_core.models.providers.local.slots import slot

__all__ = ["DEFAULT_MODEL", "SLOTS", "prepare", "slot"]
