"""Providers' keys in a workspace's .env."""

import io
import logging
import os
from contextlib import suppress

from machine_core.cases.decoding import read_text
from machine_core.definition.workspace import Workspace
from machine_core.models.registry import PROVIDERS
from machine_core.records.errors import MachineError, describe

_log = logging.getLogger(__name__)


def load_keys(workspace: Workspace) -> None:
    """The environment comes first. An address is taken only with its key, so the file cannot redirect another's."""
    if not (path := workspace.root / ".env").is_file():
        return
    from dotenv import dotenv_values

    try:
        found = dotenv_values(stream=io.StringIO(read_text(path)))
    except (MachineError, OSError) as error:  # the file may be some other program's
        _log.warning("No keys were read from %s: %s", path, describe(error))
        return
    pairs = [(provider.key_variable, provider.url_variable) for provider in PROVIDERS.usable.values()]
    with suppress(MachineError):  # whatever needs machine.toml says what is wrong with it
        pairs += [(entry.key_env, None) for entry in workspace.config.providers.values()]
    for key, url in pairs:
        if not key or not found.get(key) or os.environ.get(key):
            continue
        taken = {name: value for name in (key, url) if name and not os.environ.get(name) and (value := found.get(name))}
        if all(value.isascii() and value.isprintable() for value in taken.values()):
            os.environ.update(taken)
        else:
            _log.warning(
                "%s: %s holds a character that no key or address has. Paste it again.", path, " or ".join(taken)
            )
