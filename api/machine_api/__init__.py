"""The ways in: the service, its HTTP app, the CLI and the SDK. docs/reference/sdk.md has the exports."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Delta", "Progress", "TimedOut", "Unfinished", "connect", "format_report", "load"]

if TYPE_CHECKING:
    from machine_api.sdk import Delta, Progress, TimedOut, Unfinished, connect, format_report, load
else:

    def __getattr__(name):
        """The SDK is imported at its first use, since every command, `machine --help` too, imports this package."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.sdk"), name)
