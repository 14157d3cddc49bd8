"""This lists every provider, and knows their keys."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from machine_core.models.provider import Provider
from machine_core.models.services import KEY_VARIABLES, SERVICES, ProviderEntry
from machine_core.models.variables import EVER_HELD, exported, variable
from machine_core.records.faults import SetupFault
from machine_core.records.registry import Registry

DEFAULT_PROVIDER = "tinker"  # where its key is set
ENDPOINT = "endpoint"  # calls a machine's endpoint(url)

PROVIDERS = Registry[Provider](
    "provider",
    "machine.providers",
    {
        "tinker": "machine_core.models.providers.tinker.provider:Tinker",
        **SERVICES,
        "local": "machine_core.models.providers.local.provider:Local",
        "echo": "machine_core.models.providers.echo:Echo",
        ENDPOINT: "machine_core.models.providers.endpoint:EndpointProvider",
        "typesafe": "machine_core.models.providers.jev:TypeSafe",
    },
)

# A placeholder such as "x", "anything" or "not-needed" would match ordinary text, such as a model's answer.
_PLACEHOLDER = re.compile(r"(?i).{0,7}|anything|whatever|placeholder|lm-studio|no-key-required|not[-_ ](needed|used)")


def is_placeholder(provider: str) -> bool:
    """Tell whether the runs that it made say nothing of quality."""
    with suppress(SetupFault):  # There is no such provider, or its plug-in is broken.
        return provider in PROVIDERS and PROVIDERS[provider].is_placeholder
    return False


def placeholders() -> list[str]:
    return [name for name, provider in PROVIDERS.usable.items() if provider.is_placeholder]


def keyed_providers(entries: Mapping[str, ProviderEntry] | None = None) -> list[str]:
    """List the providers that have a key. An entry stands in for the built-in provider of its name."""
    keys = {name: provider.key for name, provider in PROVIDERS.usable.items()}
    keys |= {name: variable(entry.key_env) for name, entry in (entries or {}).items()}
    return [name for name, key in keys.items() if key]


def key_variables() -> set[str]:
    return {provider.key_variable for provider in PROVIDERS.usable.values() if provider.key_variable} | KEY_VARIABLES


@cache
def _secret_variables() -> set[str]:
    return key_variables() | {name for provider in PROVIDERS.usable.values() for name in provider.other_secrets}


@cache
def _finding_their_own_keys() -> list[Provider]:
    """A plug-in may look for its key elsewhere than in its variable."""
    return [provider for provider in PROVIDERS.usable.values() if type(provider).key is not Provider.key]


def known_keys() -> list[tuple[str, str]]:
    """List each variable with each key that it has in this process. The longest come first, as one may hold another."""
    names = _secret_variables() | KEY_VARIABLES
    found = {(name, exported(name)) for name in names.intersection(os.environ)} | EVER_HELD
    found |= {(provider.key_variable or "", provider.key) for provider in _finding_their_own_keys()}
    keys = [(name, key) for name, key in found if name in names and key and not _PLACEHOLDER.fullmatch(key)]
    return sorted(keys, key=lambda pair: (-len(pair[1]), pair))


def without_keys(text: str) -> str:
    """Servers like to quote a key back in their error, and errors are stored."""
    for name, key in known_keys():
        text = text.replace(key, f"[{name}]")
    return text
