"""Every provider, and their keys."""

from machine_core.models.provider import Provider
from machine_core.records.registry import Registry

DEFAULT_PROVIDER = "tinker"  # where its key is set

PROVIDERS = Registry[Provider](
    "provider",
    "machine.providers",
    {
        "tinker": "machine_core.models.providers.tinker.provider:Tinker",
        "openrouter": "machine_core.models.providers.hosted:OpenRouter",
        "openai": "machine_core.models.providers.hosted:OpenAI",
        "fx": "machine_core.models.providers.hosted:VercelGateway",
        "local": "machine_core.models.providers.local.provider:Local",
        "echo": "machine_core.models.providers.echo:Echo",
        "typesafe": "machine_core.models.providers.jev:TypeSafe",
        "openrouter-by-pi": "machine_core.agents.programs.free_models:OpenRouterByPi",
    },
)

_SHORTEST_SECRET = 8  # placeholders such as "x" and "none" would match ordinary text


def is_placeholder(harness: str) -> bool:
    """Whether the runs that it made say nothing of quality."""
    return harness in placeholders()


def placeholders() -> list[str]:
    return [name for name, provider in PROVIDERS.usable.items() if provider.is_placeholder]


def known_keys() -> dict[str, str]:
    """The provider keys in this environment, by variable."""
    keys = {provider.key_variable: provider.key for provider in PROVIDERS.usable.values()}
    return {variable: key for variable, key in keys.items() if variable and key and len(key) >= _SHORTEST_SECRET}


def without_keys(text: str) -> str:
    """Servers like to quote a key back in their error, and errors are stored."""
    for variable, key in known_keys().items():
        text = text.replace(key, f"[{variable}]")
    return text
