"""These are the ways in: the service, its HTTP app, the command line, and the SDK, whose names are exported here."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from machine_api.sdk import *  # noqa: F403
else:

    def __getattr__(name):
        """The SDK is imported at its first use, since every command, `machine --help` too, imports this package."""
        if not find_spec(f"{__name__}.{name}") and (name == "__all__" or name[0] != "_"):
            return getattr(import_module(f"{__name__}.sdk"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
