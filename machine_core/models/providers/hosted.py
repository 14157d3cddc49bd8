"""The services that need no entry in machine.toml."""

from typing import Any
from urllib.parse import urlsplit

from machine_core.models.bodies import Body
from machine_core.models.entries import Api
from machine_core.models.images import most_prompt_tokens
from machine_core.models.prices import FREE, Price, published_price
from machine_core.models.prompt import Prompt
from machine_core.models.providers.any_format import AnyFormatProvider
from machine_core.models.routing import Route
from machine_core.models.variables import exported, variable

_OPENAI_ACCOUNT = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
_FREE_TO_PROGRAMS_ONLY = "thinkingmachines/inkling"


class OpenAI(AnyFormatProvider):
    summary = "OpenAI with OPENAI_API_KEY, or any compatible server with --base-url"
    url = "https://api.openai.com/v1"
    url_variable = "OPENAI_BASE_URL"
    key_variable = "OPENAI_API_KEY"
    takes_base_url = True

    def is_own(self, route: Route) -> bool:
        """Whether OpenAI itself is called, and not some compatible server."""
        return not (route.entry or route.base_url or variable("OPENAI_BASE_URL"))

    def api_for(self, route: Route) -> Api:
        return "responses" if self.is_own(route) else super().api_for(route)

    def takes_schema(self, route: Route) -> bool:
        return self.is_own(route)

    def cap_name(self, route: Route) -> str:
        """OpenAI's own reasoning models refuse the older name, and many other servers ignore the newer one."""
        return "max_completion_tokens" if route.url == self.url else super().cap_name(route)

    def price_fields(self, route: Route, prompt: Prompt, body: Body) -> dict[str, Any]:
        """Left unsaid, the tier is the project's setting, which may be dearer."""
        is_openai = route.url == self.url or (urlsplit(route.url).hostname or "").endswith(".api.openai.com")
        return {"service_tier": "default"} if is_openai else {}

    def headers(self, route: Route) -> dict[str, str]:
        account = {} if route.base_url or route.entry else _OPENAI_ACCOUNT
        named = {header: exported(name) for header, name in account.items()}
        return super().headers(route) | {header: value for header, value in named.items() if value}

    def price(self, model: str, url: str | None) -> Price | None:
        return published_price(model, "openai", url)


class _Router(AnyFormatProvider):
    has_structured_output = True

    def effort_fields(self, effort: str) -> dict[str, Any]:
        return {"reasoning": {"effort": effort}}


class OpenRouter(_Router):
    summary = "OpenRouter; set OPENROUTER_API_KEY"
    url = "https://openrouter.ai/api/v1"
    url_variable = "OPENROUTER_BASE_URL"
    key_variable = "OPENROUTER_API_KEY"
    is_model_prefix = True

    def price(self, model: str, url: str | None) -> Price | None:
        return FREE if model.endswith(":free") else published_price(model, "openrouter")

    def price_fields(self, route: Route, prompt: Prompt, body: Body) -> dict[str, Any]:
        """Without a limit it may fall back to a dearer host."""
        if not route.price or route.is_free:
            return {}
        rates = route.price.reachable(most_prompt_tokens(route.model, prompt, body))
        limit = {"prompt": max(one.input for one in rates), "completion": max(one.output for one in rates)}
        return {"provider": {"max_price": {name: float(rate) for name, rate in limit.items()}}}

    def sender_for(self, model: str, program: str | None) -> str | None:
        """Some free models answer only agent programs."""
        wants_pi = program == "pi" or model.lower().startswith(_FREE_TO_PROGRAMS_ONLY)
        return "openrouter-by-pi" if wants_pi and model.endswith(":free") else None


class VercelGateway(_Router):
    summary = "Vercel's AI Gateway, through our own loop (not libfx); set AI_GATEWAY_API_KEY"
    url = "https://ai-gateway.vercel.sh/v1"
    url_variable = "AI_GATEWAY_BASE_URL"
    key_variable = "AI_GATEWAY_API_KEY"


class _Listed(AnyFormatProvider):
    listed_as: str  # in `genai-prices`

    def price(self, model: str, url: str | None) -> Price | None:
        return published_price(model, self.listed_as)


class Azure(_Listed):
    summary = "Azure OpenAI; set AZURE_OPENAI_API_KEY and AZURE_OPENAI_ENDPOINT"
    url_variable = "AZURE_OPENAI_ENDPOINT"
    key_variable = "AZURE_OPENAI_API_KEY"
    listed_as = "azure"
    api = "responses"
    has_structured_output = True

    @property
    def own_url(self) -> str:
        endpoint = super().own_url.rstrip("/")
        return endpoint and f"{endpoint.removesuffix('/v1').removesuffix('/openai')}/openai/v1"

    def missing(self, route: Route) -> str | None:
        return super().missing(route) if route.url else "azure needs its address. Set AZURE_OPENAI_ENDPOINT."


class Anthropic(_Listed):
    summary = "Anthropic; set ANTHROPIC_API_KEY"
    url = "https://api.anthropic.com"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variable = "ANTHROPIC_API_KEY"
    listed_as = "anthropic"
    api = "messages"
    has_structured_output = True


class Gemini(_Listed):
    summary = "Google's Gemini; set GEMINI_API_KEY"
    url = "https://generativelanguage.googleapis.com/v1beta/openai"
    url_variable = "GEMINI_BASE_URL"
    key_variable = "GEMINI_API_KEY"
    listed_as = "google"
    has_structured_output = True


class DeepSeek(_Listed):
    summary = "DeepSeek; set DEEPSEEK_API_KEY"
    url = "https://api.deepseek.com/v1"
    url_variable = "DEEPSEEK_BASE_URL"
    key_variable = "DEEPSEEK_API_KEY"
    listed_as = "deepseek"


class XAI(_Listed):
    summary = "xAI; set XAI_API_KEY"
    url = "https://api.x.ai/v1"
    url_variable = "XAI_BASE_URL"
    key_variable = "XAI_API_KEY"
    listed_as = "x-ai"
    has_structured_output = True


class Mistral(_Listed):
    summary = "Mistral; set MISTRAL_API_KEY"
    url = "https://api.mistral.ai/v1"
    url_variable = "MISTRAL_BASE_URL"
    key_variable = "MISTRAL_API_KEY"
    listed_as = "mistral"
    has_structured_output = True

    def body(self, route: Route, prompt: Prompt, *, stream: bool) -> dict[str, Any]:
        """It refuses fields that it does not know, and reports a stream's usage unasked."""
        body = super().body(route, prompt, stream=stream)
        body.pop("stream_options", None)
        return {"random_seed" if name == "seed" else name: value for name, value in body.items()}


class Groq(_Listed):
    summary = "Groq; set GROQ_API_KEY"
    url = "https://api.groq.com/openai/v1"
    url_variable = "GROQ_BASE_URL"
    key_variable = "GROQ_API_KEY"
    listed_as = "groq"
    has_structured_output = True


class Together(_Listed):
    summary = "Together AI; set TOGETHER_API_KEY"
    url = "https://api.together.xyz/v1"
    url_variable = "TOGETHER_BASE_URL"
    key_variable = "TOGETHER_API_KEY"
    listed_as = "together"
    has_structured_output = True


class Ollama(AnyFormatProvider):
    summary = "Ollama, on this computer or at OLLAMA_BASE_URL"
    url = "http://127.0.0.1:11434/v1"
    url_variable = "OLLAMA_BASE_URL"
    key_variable = "OLLAMA_API_KEY"
    needs_key = False
    has_structured_output = True


class VLLM(AnyFormatProvider):
    summary = "vLLM, on this computer or at VLLM_BASE_URL"
    url = "http://127.0.0.1:8000/v1"
    url_variable = "VLLM_BASE_URL"
    key_variable = "VLLM_API_KEY"
    needs_key = False
    has_structured_output = True
