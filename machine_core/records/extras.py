"""Libraries that only some features need."""

from importlib import import_module
from typing import Any

from machine_core.records.errors import MachineError


def extra(module: str, name: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise MachineError(f"This needs {module}. In machine's checkout, run: pip install '.[{name}]'") from None
