"""The providers we know: where each lives, and which key it takes."""

import os
from dataclasses import dataclass

from machine_core.errors import MachineError


@dataclass(frozen=True)
class Provider:
    summary: str
    url: str = ""
    key_variable: str | None = None
    url_variable: str | None = None

    @property
    def key(self) -> str | None:
        return (os.environ.get(self.key_variable, "").strip() or None) if self.key_variable else None

    @property
    def own_url(self) -> str:
        """Only the environment that holds the key may move its destination."""
        return os.environ.get(self.url_variable or "") or self.url


PROVIDERS = {
    "tinker": Provider(
        "Tinker; set TINKER_API_KEY",
        "https://tinker.thinkingmachines.dev/services/tinker-prod/oai/api/v1",
        "TINKER_API_KEY",
        "TINKER_OPENAI_BASE_URL",
    ),
    "openrouter": Provider(
        "OpenRouter; set OPENROUTER_API_KEY",
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        "OPENROUTER_BASE_URL",
    ),
    "openai": Provider(
        "OpenAI with OPENAI_API_KEY, or any compatible server with --base-url",
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
    ),
    "local": Provider("a small real model on this computer; free, no key"),
    "echo": Provider("repeats the input, to try things out; free, no key"),
}

_SHORTEST_SECRET = 8  # placeholders such as "x" and "none" would match ordinary text


def choose_harness(named: str | None) -> str:
    if named in PROVIDERS:
        return named
    if named is None and PROVIDERS["tinker"].key:
        return "tinker"
    problem = f"There is no harness {named!r}." if named else "No harness is chosen, and TINKER_API_KEY is not set."
    choices = "".join(f"\n  --harness {name:<11}{provider.summary}" for name, provider in PROVIDERS.items())
    raise MachineError(f"{problem} Choose one (or set MACHINE_HARNESS):{choices}")


def known_keys() -> dict[str, str]:
    """The provider keys in this environment, by variable."""
    keys = {provider.key_variable: provider.key for provider in PROVIDERS.values()}
    return {variable: key for variable, key in keys.items() if variable and key and len(key) >= _SHORTEST_SECRET}


def without_keys(text: str) -> str:
    """Servers like to quote a key back in their error, and errors are stored."""
    for variable, key in known_keys().items():
        text = text.replace(key, f"[{variable}]")
    return text
