"""Some parts of a machine live in files beside machine.py, where they can be rewritten without touching code."""

import json
from pathlib import Path
from typing import Any, overload

from machine_core.cases.decoding import read_text, text_in_pieces
from machine_core.cases.environments import as_environment
from machine_core.cases.nodes import CaseFileError
from machine_core.records.environment import Environment
from machine_core.records.errors import DefinitionError, MachineError

INSTRUCTIONS_FILE = "instructions.md"
MODEL_FILE = "model.json"


def instructions_from(machine_file: str) -> str:
    """Give the text of instructions.md. Call it as `instructions_from(__file__)`."""
    path = Path(machine_file).with_name(INSTRUCTIONS_FILE)
    if not path.is_file():
        raise DefinitionError(
            f"There is no {INSTRUCTIONS_FILE} beside it. Write one, or give instructions as a string."
        )
    try:
        return read_text(path).strip()
    except MachineError:  # `capture` refuses such a file, but release 0.2.0 stored it and read it as Windows-1252.
        return "".join(text_in_pieces(path, "cp1252")).strip()


def environment_from(machine_file: str, **keys: Any) -> Environment:
    """Write `environment_from(__file__, dockerfile="Dockerfile")`. Paths are relative to the machine's folder."""
    try:
        return as_environment(keys, Path(machine_file).parent)
    except CaseFileError as error:
        raise DefinitionError(f"environment_from: {error.message}") from None


@overload
def model_from(machine_file: str, default: str) -> str: ...
@overload
def model_from(machine_file: str, default: None = None) -> str | None: ...
def model_from(machine_file: str, default: str | None = None) -> str | None:
    """Give the model named in model.json if there is one, else the default (for a child, None means its parent's)."""
    path = Path(machine_file).with_name(MODEL_FILE)
    if not path.is_file():
        return default
    try:
        content = json.loads(read_text(path))
    except ValueError:
        content = None
    model = content.get("model") if isinstance(content, dict) else content
    if not isinstance(model, str) or not model.strip():
        raise DefinitionError(f'{MODEL_FILE} must be of the form {{"model": "NAME"}}. Fix it, or delete it.')
    return model.strip()
