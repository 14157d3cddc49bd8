"""A guest's process gets its files and its variables as it would without us, but no way to a provider but ours."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from machine_core.agents.gateway.server import Gateway
from machine_core.definition.machine import Machine
from machine_core.definition.snapshot import SHARED_FOLDER, is_secret, lineage, without_loops
from machine_core.models.registry import PROVIDERS, key_variables
from machine_core.models.variables import keys_in_use

_OUR_SECRETS = ("MACHINE_TOKEN", "MACHINE_DATABASE_URL", "MACHINE_BROKER_URL", "MACHINE_FLOWER_PASSWORD")
# Inspect has providers that we lack. A task is sent to none of them, so it has no use for their keys.
_INSPECTS_PROVIDERS = (
    *("AZURE", "AZURE_ANTHROPIC", "AZURE_MISTRAL", "AZUREAI", "AZUREAI_ANTHROPIC", "AZUREAI_MISTRAL", "AZUREAI_OPENAI"),
    *("BEDROCK_OPENAI", "CLOUDFLARE", "FIREWORKS", "GOOGLE", "GROK", "LITELLM", "LITELLM_PROXY", "META", "MOONSHOT"),
    *("PERPLEXITY", "SAMBANOVA", "SGLANG", "VERTEX"),
)
# Their listed patterns take in storage, search and users' own services too, so we match their models alone.
_ON_SHARED_HOSTS = ("azure", "google", "modal")
_THEIR_MODELS = (
    r"https://[^.]+\.openai\.azure\.com$",
    r"https://([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com$",
    r"https://bedrock-mantle\.[\w-]+\.api\.aws$",
)


def lay_out(machine: Machine, folder: Path) -> list[Path]:
    """Unpack the snapshot, and give the places to import from. The first is the machine's folder."""
    assert machine.snapshot
    without_loops(machine.snapshot).unpack(folder)
    owners = [folder / owner for owner in reversed(lineage(machine.name))]
    for owner in owners:
        _link_what_is_missing(keys_in_use().folder.resolve(), owner, is_top=True)
    if machine.inspect_task:  # A compose file could hand such a file, with its keys, to a sandbox.
        for link in [file for file in folder.rglob("*.env") if file.is_symlink()]:
            link.unlink()
    sources = [source for owner in owners if (source := owner / "src").is_dir() and not source.is_symlink()]
    return [*owners, *sources, folder / SHARED_FOLDER]


def _link_what_is_missing(real: Path, copy: Path, *, is_top: bool) -> None:
    """The workspace's other data is within reach, but not its other code, which a version must hold.

    A folder that the snapshot holds gains only the secrets that no snapshot may.
    """
    for entry in real.iterdir() if os.access(real, os.R_OK | os.X_OK) else ():
        if not os.path.lexists(place := copy / entry.name):
            if (is_top and not _is_code(entry)) or is_secret(entry.name):
                place.symlink_to(entry)
        elif place.is_dir() and entry.is_dir():
            _link_what_is_missing(entry, place, is_top=False)


def _is_code(entry: Path) -> bool:
    return entry.suffix == ".py" or entry.name == "__pycache__" or os.path.isfile(entry / "__init__.py")  # noqa: PTH113


def stand_ins(machine: Machine, gateway: Gateway) -> dict[str, dict[str, str]]:
    """Say what is set in place of each variable with which the agent could spend behind the ledger's back."""
    found = {name: {name: gateway.token} for name in (*key_variables(), "ANTHROPIC_AUTH_TOKEN")}
    for provider in PROVIDERS.usable.values():
        if provider.key_variable and provider.url_variable:
            found[provider.key_variable][provider.url_variable] = address = f"{gateway.open_url}/v1"
            found |= {provider.url_variable: {provider.url_variable: address}} if provider.needs_key else {}
    found |= {name: {name: value} for name, value in gateway.variables.items()}
    unused = (f"{provider}_API_KEY" for provider in _INSPECTS_PROVIDERS if machine.inspect_task)
    return found | {name: {} for name in (*_OUR_SECRETS, *unused)}


def provider_addresses() -> list[str]:
    """List the host and port of each paid provider."""
    paid = (provider for provider in PROVIDERS.usable.values() if provider.key_variable and provider.needs_key)
    urls = {urlsplit(url) for provider in paid for url in (provider.url, provider.own_url) if url}
    return sorted(f"{url.hostname}:{url.port or (443 if url.scheme == 'https' else 80)}" for url in urls)


def other_providers() -> list[str]:
    """Give a pattern for the https address of each further model service that `genai-prices` knows."""
    from genai_prices.data_snapshot import get_snapshot

    listed = (provider.api_pattern for provider in get_snapshot().providers if provider.id not in _ON_SHARED_HOSTS)
    return [*listed, *_THEIR_MODELS]


def environment(machine: Machine, gateway: Gateway, python: Path | None) -> dict[str, str]:
    """It gets the worker's variables and those of the workspace's .env, which its copy of the code could not find."""
    held = {name: os.fsdecode(value.encode()) for name, value in keys_in_use().values.items()}
    given, replaced = {**held, **os.environ}, stand_ins(machine, gateway)
    variables = {name: value for name, value in given.items() if name not in replaced}
    for name in given.keys() & replaced:
        variables |= replaced[name] if given[name] else {}
    if python:
        variables.pop("VIRTUAL_ENV", None)
        variables["PATH"] = os.pathsep.join([str(python.parent), *os.get_exec_path()])
    # Behind a proxy, the agent's process would not see that it is calling a provider.
    hosts = (address.rpartition(":")[0] for address in provider_addresses())
    direct = ",".join(filter(None, [given.get("no_proxy") or given.get("NO_PROXY"), "127.0.0.1", *hosts]))
    return variables | gateway.variables | {"NO_PROXY": direct, "no_proxy": direct}
