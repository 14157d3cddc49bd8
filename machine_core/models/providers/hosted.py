"""Services that speak Chat Completions."""

import os
from typing import Any

from machine_core.models.prices import FREE, Price, published_price
from machine_core.models.providers.chat.client import ChatProvider
from machine_core.models.routing import Route

_OPENAI_ACCOUNT = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
_FREE_TO_PROGRAMS_ONLY = "thinkingmachines/inkling"


class OpenAI(ChatProvider):
    summary = "OpenAI with OPENAI_API_KEY, or any compatible server with --base-url"
    url = "https://api.openai.com/v1"
    url_variable = "OPENAI_BASE_URL"
    key_variable = "OPENAI_API_KEY"
    takes_base_url = True

    def cap_name(self, route: Route) -> str:
        """OpenAI's own reasoning models refuse the older name, and many other servers ignore the newer one."""
        return "max_completion_tokens" if route.url == self.url else "max_tokens"

    def headers(self, route: Route) -> dict[str, str]:
        account = {} if route.base_url else _OPENAI_ACCOUNT
        named = {header: os.environ.get(variable, "").strip() for header, variable in account.items()}
        return super().headers(route) | {header: value for header, value in named.items() if value}

    def price(self, model: str, url: str | None) -> Price | None:
        return published_price(model, "openai", url)


class _Router(ChatProvider):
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

    def sender_for(self, model: str, program: str | None) -> str | None:
        """Some free models answer only agent programs."""
        wants_pi = program == "pi" or model.lower().startswith(_FREE_TO_PROGRAMS_ONLY)
        return "openrouter-by-pi" if wants_pi and model.endswith(":free") else None


class VercelGateway(_Router):
    summary = "Vercel's AI Gateway, through our own loop (not libfx); set AI_GATEWAY_API_KEY"
    url = "https://ai-gateway.vercel.sh/v1"
    url_variable = "AI_GATEWAY_BASE_URL"
    key_variable = "AI_GATEWAY_API_KEY"
