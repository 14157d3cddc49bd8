"""These hosted services need no entry in machine.toml. A new one needs only a row here."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from machine_core.models.entries import NAMED, Api
from machine_core.models.provider import Provider


@dataclass(frozen=True)
class Service:
    title: str
    variables: str | None = None  # With `_API_KEY` this names its key, and with `_BASE_URL` its address.
    url: str = ""
    listed_as: str | None = None  # This is its name in `genai-prices`.
    api: Api = "chat"
    needs_key: bool = True
    has_structured_output: bool = True
    nests_effort: bool = False  # It takes {"reasoning": {"effort": …}}.
    renames: Mapping[str, str | None] = field(default_factory=dict)  # A field that is renamed to None is left out.
    client: str = "machine_core.models.providers.hosted:Hosted"

    def __call__(self) -> Provider:
        provider: Provider = pkgutil.resolve_name(self.client)(self)
        return provider


_OPENROUTER = Service(
    "OpenRouter",
    "OPENROUTER",
    "https://openrouter.ai/api/v1",
    "openrouter",
    nests_effort=True,
    client="machine_core.models.providers.hosted:OpenRouter",
)
_VERCEL = Service(
    "Vercel's AI Gateway, through our own loop (not libfx)",
    "AI_GATEWAY",
    "https://ai-gateway.vercel.sh/v1",
    nests_effort=True,
)
_MISTRAL_FIELDS = {"seed": "random_seed", "stream_options": None}  # It refuses unknown fields, and always gives usage.

SERVICES = {
    "openrouter": _OPENROUTER,
    "openai": Service(
        "OpenAI, or any compatible server with --base-url",
        "OPENAI",
        "https://api.openai.com/v1",
        client="machine_core.models.providers.hosted:OpenAI",
    ),
    "azure": Service(
        "Azure OpenAI, at AZURE_OPENAI_ENDPOINT",
        "AZURE_OPENAI",
        listed_as="azure",
        api="responses",
        client="machine_core.models.providers.hosted:Azure",
    ),
    "anthropic": Service("Anthropic", "ANTHROPIC", "https://api.anthropic.com", "anthropic", api="messages"),
    "gemini": Service("Google's Gemini", "GEMINI", "https://generativelanguage.googleapis.com/v1beta/openai", "google"),
    "deepseek": Service("DeepSeek", "DEEPSEEK", "https://api.deepseek.com/v1", "deepseek", has_structured_output=False),
    "xai": Service("xAI", "XAI", "https://api.x.ai/v1", "x-ai"),
    "mistral": Service("Mistral", "MISTRAL", "https://api.mistral.ai/v1", "mistral", renames=_MISTRAL_FIELDS),
    "groq": Service("Groq", "GROQ", "https://api.groq.com/openai/v1", "groq"),
    "together": Service("Together AI", "TOGETHER", "https://api.together.xyz/v1", "together"),
    "ollama": Service("Ollama", "OLLAMA", "http://127.0.0.1:11434/v1", needs_key=False),
    "vllm": Service("vLLM", "VLLM", "http://127.0.0.1:8000/v1", needs_key=False),
    "vercel": _VERCEL,
    "fx": _VERCEL,
    "openrouter-by-pi": replace(_OPENROUTER, client="machine_core.agents.programs.free_models:OpenRouterByPi"),
    NAMED: Service("", has_structured_output=False, client="machine_core.models.providers.hosted:Named"),
}
