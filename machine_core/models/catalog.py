"""The harnesses we know: providers, with their addresses and keys, and outside agent programs."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from machine_core.records.errors import MachineError


@dataclass(frozen=True)
class Provider:
    summary: str
    url: str = ""
    key_variable: str | None = None
    url_variable: str | None = None
    service_variable: str | None = None  # moves the whole service, of which the chat route is a part

    @property
    def key(self) -> str | None:
        return (os.environ.get(self.key_variable, "").strip() or None) if self.key_variable else None

    @property
    def own_url(self) -> str:
        """Only the environment that holds the key may move its destination."""
        below_service = self.own_service and f"{self.own_service}/oai/api/v1"
        return os.environ.get(self.url_variable or "") or below_service or self.url

    @property
    def own_service(self) -> str | None:
        return os.environ.get(self.service_variable or "", "").rstrip("/") or None


PROVIDERS = {
    "tinker": Provider(
        "Tinker; set TINKER_API_KEY",
        "https://tinker.thinkingmachines.dev/services/tinker-prod/oai/api/v1",
        "TINKER_API_KEY",
        "TINKER_OPENAI_BASE_URL",
        "TINKER_BASE_URL",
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
    "fx": Provider(
        "Vercel's AI Gateway, through our own loop (not libfx); set AI_GATEWAY_API_KEY",
        "https://ai-gateway.vercel.sh/v1",
        "AI_GATEWAY_API_KEY",
        "AI_GATEWAY_BASE_URL",
    ),
    "local": Provider("a small real model on this computer; free, no key"),
    "echo": Provider("repeats the input, to try things out; free, no key"),
    "typesafe": Provider("Jev, which only grades", "https://api.typesafe.ai", "TYPESAFE_API_KEY", "TYPESAFE_BASE_URL"),
}
CHAT_PROVIDERS = {name: provider for name, provider in PROVIDERS.items() if name != "typesafe"}


@dataclass(frozen=True)
class Program:
    command: str
    package: str
    oldest_node: tuple[int, int] | None = None

    @property
    def summary(self) -> str:
        return f"the agent program {self.command}, on the models of --provider"

    @property
    def remedy(self) -> str:
        node = " with Node {}.{} or later".format(*self.oldest_node) if self.oldest_node else ""
        return f"Install it{node}: npm install -g {self.package}"

    def missing(self) -> str | None:
        """What to do about it, if it cannot run here."""
        if not (path := shutil.which(self.command)):
            return f"{self.command} is not on PATH. {self.remedy}"
        is_script = Path(path).resolve().suffix == ".js"
        if self.oldest_node and is_script and _node_version(shutil.which("node")) < self.oldest_node:
            return f"{self.command} needs a newer Node than the one on PATH. {self.remedy}"
        return None


@cache
def _node_version(node: str | None) -> tuple[int, ...]:
    said = subprocess.run([node, "--version"], capture_output=True, text=True).stdout if node else ""
    return tuple(map(int, re.findall(r"\d+", said)))


PROGRAMS = {
    "pi": Program("pi", "@earendil-works/pi-coding-agent@1.10", oldest_node=(22, 19)),
    "opencode": Program("opencode", "opencode-ai@1.19"),
}

HARNESSES: dict[str, Provider | Program] = {**CHAT_PROVIDERS, **PROGRAMS}

_SHORTEST_SECRET = 8  # placeholders such as "x" and "none" would match ordinary text


def choose_provider(named: str | None, *, for_program: bool) -> str:
    if named in CHAT_PROVIDERS:
        return named
    if named is None and PROVIDERS["tinker"].key:
        return "tinker"
    noun, hint, known = (
        ("provider", "", CHAT_PROVIDERS) if for_program else ("harness", " (or set MACHINE_HARNESS)", HARNESSES)
    )
    problem = f"There is no {noun} {named!r}." if named else f"No {noun} is chosen, and TINKER_API_KEY is not set."
    choices = "".join(f"\n  --{noun} {name:<11}{choice.summary}" for name, choice in known.items())
    raise MachineError(f"{problem} Choose one{hint}:{choices}")


def known_keys() -> dict[str, str]:
    """The provider keys in this environment, by variable."""
    keys = {provider.key_variable: provider.key for provider in PROVIDERS.values()}
    return {variable: key for variable, key in keys.items() if variable and key and len(key) >= _SHORTEST_SECRET}


def without_keys(text: str) -> str:
    """Servers like to quote a key back in their error, and errors are stored."""
    for variable, key in known_keys().items():
        text = text.replace(key, f"[{variable}]")
    return text
