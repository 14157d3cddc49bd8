"""A provider is one of these hosted services, or an entry in machine.toml. A model is named PROVIDER:MODEL."""

import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field, field_validator

from machine_core.models.provider import Provider
from machine_core.models.written import Api
from machine_core.records.base import Record
from machine_core.records.savings import Tier

_WITH_A_SLASH = re.compile(r"([\w.-]+)/(.+)", re.DOTALL)
_AT_OPENAI = re.compile(r"https://([\w-]+\.)?api\.openai\.com(:443)?(/|$)", re.IGNORECASE)

NAMED = "named"  # makes the calls of entries that are no built-in provider's
KEY_VARIABLES: set[str] = set()  # of the entries that this process has read, so that their keys are hidden too


def model_name(provider: str, model: str) -> str:
    """A path such as tinker://… names its provider already, and echo has only one model."""
    return model if model.startswith(f"{provider}://") or provider == model == "echo" else f"{provider}:{model}"


def respelt(name: str) -> str:
    """Earlier releases wrote PROVIDER/MODEL in the ledger, in rate limits and in a job's prices."""
    return model_name(*halves.groups()) if (halves := _WITH_A_SLASH.fullmatch(name)) else name


def spellings(name: str) -> list[str]:
    """List what the ledger may call this model. Its entries never change, so old ones keep their spelling."""
    provider, _, model = (name := respelt(name)).partition(":")
    return [name, f"{provider}/{name if model.startswith('//') else model}"]


def is_same_model(one: str, other: str) -> bool:
    """A machine may leave out the provider, and so did the runs and reports of earlier releases."""
    return any(short in (*spellings(long), long.partition(":")[2]) for short, long in ((one, other), (other, one)))


def plain_http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not url.isprintable():
        raise ValueError("give a URL such as http://127.0.0.1:8000/v1")
    if parts.username or parts.password or parts.query:
        raise ValueError("the URL is stored, so it may hold no password or query; put the key in its variable")
    return url.rstrip("/")


def without_version(url: str) -> str:
    """An address may be given with or without its `/v1`."""
    return url.rstrip("/").removesuffix("/v1")


@lru_cache
def is_at_openai(url: str) -> bool:
    """OpenAI has an address for each region, beside its global one."""
    return bool(_AT_OPENAI.match(url))


def _not_ours(name: str) -> str:
    if name in (NAMED, "echo", "endpoint", "local", "typesafe"):
        raise ValueError(f"{name} is built in; choose another name")
    return name


BaseUrl = Annotated[str, Field(min_length=1, max_length=500), AfterValidator(plain_http_url)]
ProviderName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,39}$"), AfterValidator(_not_ours)]
_HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]{1,100}$")]
_HeaderValue = Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$")]


class ProviderEntry(Record):
    model_config = ConfigDict(extra="forbid")

    base_url: BaseUrl
    api: Api = "chat"
    key_env: str | None = Field(None, pattern=r"^[A-Z_][A-Z0-9_]{0,99}$", description="No other key is sent to it.")
    headers: dict[_HeaderName, _HeaderValue] = Field(default_factory=dict)
    query: dict[_HeaderName, _HeaderValue] = Field(default_factory=dict, description="Such as Azure's api-version.")

    @field_validator("headers", "query")
    @classmethod
    def _hold_no_key(cls, fields: dict[str, str]) -> dict[str, str]:
        if any(name.lower().endswith(("authorization", "key")) for name in fields):
            raise ValueError("these are stored, so they may hold no key; name its variable in key_env")
        return fields

    def model_post_init(self, context: Any) -> None:
        if self.key_env:
            KEY_VARIABLES.add(self.key_env)


@dataclass(frozen=True)
class ModelService:
    title: str
    variables: str | None = None  # With `_API_KEY` this names its key, and with `_BASE_URL` its address.
    url: str = ""
    listed_as: str | None = None  # This is its name in `genai-prices`.
    api: Api = "chat"  # Our own prompts are written in this format.
    other_apis: tuple[Api, ...] = ()  # An outside agent's request may also go on in one of these.
    tiers: tuple[Tier, ...] = ()
    needs_key: bool = True
    has_structured_output: bool = True
    nests_effort: bool = False  # It takes {"reasoning": {"effort": …}}.
    claude_cache: Mapping[str, Any] = field(default_factory=dict)  # Without these fields, it never caches Claude.
    renames: Mapping[str, str | None] = field(default_factory=dict)  # A field that is renamed to None is left out.
    client: str = "machine_core.models.providers.hosted:Hosted"

    def __call__(self) -> Provider:
        provider: Provider = pkgutil.resolve_name(self.client)(self)
        return provider


_OPENROUTER = ModelService(
    "OpenRouter",
    "OPENROUTER",
    "https://openrouter.ai/api/v1",
    "openrouter",
    nests_effort=True,
    claude_cache={"cache_control": {"type": "ephemeral"}},
    client="machine_core.models.providers.hosted:OpenRouter",
)
_VERCEL = ModelService(
    "Vercel's AI Gateway, through our own loop (not libfx)",
    "AI_GATEWAY",
    "https://ai-gateway.vercel.sh/v1",
    nests_effort=True,
    claude_cache={"providerOptions": {"gateway": {"caching": "auto"}}},
)
_MISTRAL_FIELDS = {"seed": "random_seed", "stream_options": None}  # It refuses unknown fields, and always gives usage.

# These need no entry in machine.toml. A new one needs only a row here.
SERVICES = {
    "openrouter": _OPENROUTER,
    "openai": ModelService(
        "OpenAI, or any compatible server with --base-url",
        "OPENAI",
        "https://api.openai.com/v1",
        api="responses",
        other_apis=("chat",),
        tiers=("flex", "batch"),
        client="machine_core.models.providers.hosted:OpenAI",
    ),
    "azure": ModelService(
        "Azure OpenAI, at AZURE_OPENAI_ENDPOINT",
        "AZURE_OPENAI",
        listed_as="azure",
        api="responses",
        other_apis=("chat",),
        client="machine_core.models.providers.hosted:Azure",
    ),
    "anthropic": ModelService(
        "Anthropic", "ANTHROPIC", "https://api.anthropic.com", "anthropic", api="messages", tiers=("batch",)
    ),
    "bedrock": ModelService(
        "Claude and OpenAI's models on Amazon Bedrock; set AWS_REGION",
        listed_as="aws",
        needs_key=False,
        client="machine_core.models.providers.bedrock:Bedrock",
    ),
    "vertex": ModelService(
        "Claude and Gemini on Google's Vertex AI",
        listed_as="google",
        needs_key=False,
        client="machine_core.models.providers.vertex:Vertex",
    ),
    "gemini": ModelService(
        "Google's Gemini", "GEMINI", "https://generativelanguage.googleapis.com/v1beta/openai", "google"
    ),
    "deepseek": ModelService(
        "DeepSeek", "DEEPSEEK", "https://api.deepseek.com/v1", "deepseek", has_structured_output=False
    ),
    "xai": ModelService("xAI", "XAI", "https://api.x.ai/v1", "x-ai"),
    "mistral": ModelService("Mistral", "MISTRAL", "https://api.mistral.ai/v1", "mistral", renames=_MISTRAL_FIELDS),
    "groq": ModelService("Groq", "GROQ", "https://api.groq.com/openai/v1", "groq"),
    "together": ModelService("Together AI", "TOGETHER", "https://api.together.xyz/v1", "together"),
    "ollama": ModelService(
        "Ollama",
        "OLLAMA",
        "http://127.0.0.1:11434/v1",
        needs_key=False,
        client="machine_core.models.providers.hosted:Ollama",
    ),
    "vllm": ModelService(
        "vLLM",
        "VLLM",
        "http://127.0.0.1:8000/v1",
        needs_key=False,
        client="machine_core.models.providers.hosted:SelfHosted",
    ),
    "vercel": _VERCEL,
    "fx": _VERCEL,
    "openrouter-by-pi": replace(_OPENROUTER, client="machine_core.agents.programs.free_models:OpenRouterByPi"),
    NAMED: ModelService("", has_structured_output=False, client="machine_core.models.providers.hosted:Named"),
}
