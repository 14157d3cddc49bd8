"""Providers' keys in a workspace's .env."""

import io
import logging
from pathlib import Path

from machine_core.cases.decoding import read_text
from machine_core.definition.workspace import Workspace
from machine_core.models.registry import PROVIDERS
from machine_core.models.variables import EVER_HELD, Keys, exported
from machine_core.records.errors import MachineError, describe

_log = logging.getLogger(__name__)


def read_keys(workspace: Workspace) -> Keys:
    """The environment comes first. An address is taken only with its key, so the file cannot redirect another's."""
    path = workspace.root / ".env"
    found = _values_in(path)
    EVER_HELD.update(found.items())  # a key that the environment overrides is still a secret
    taken = {name: value for name, value in found.items() if not exported(name)}
    for provider in PROVIDERS.usable.values():
        key, url = provider.key_variable or "", provider.url_variable or ""
        garbled = [name for name in (key, url) if name in taken and not _is_plain(taken[name])]
        if garbled and key in taken:
            _log.warning("%s: %s holds a character that no key or address has. Paste it again.", path, garbled[0])
            del taken[key]
        if key not in taken:
            taken.pop(url, None)
    return Keys(taken)


def _values_in(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    from dotenv import dotenv_values

    try:
        found = dotenv_values(stream=io.StringIO(read_text(path)))
    except (MachineError, OSError) as error:  # the file may be some other program's
        _log.warning("No keys were read from %s: %s", path, describe(error))
        return {}
    return {name: value.strip() for name, value in found.items() if value and value.strip()}


def _is_plain(value: str) -> bool:
    return value.isascii() and value.isprintable()
