"""Inspect writes each request as it would for the model that the request really goes to."""

import re
from typing import get_args

from machine_core.models.route import Route
from machine_core.models.written import Api

_OPENAIS_OWN = re.compile(r"(ft:)?((chat)?gpt-(?!oss)|o\d|codex)")
_NAMED_ALIKE = ("deepseek", "ollama", "openrouter", "together")  # Inspect has a provider for each that speaks Chat.
# Inspect calls these through their makers' SDKs, and its Chat client would drop the reasoning that they want back.
# It is asked for a format that they do not speak, since the gateway's translation keeps each reply whole.
_TRANSLATED = ("gemini", "mistral", "vertex")


def inspect_model(route: Route) -> tuple[str, dict[str, object]]:
    """Give Inspect's name for the route's model, and the arguments of its provider."""
    speaks = [api for api in get_args(Api) if route.sender.speaks(route, api)]
    if speaks == ["messages"]:
        return f"anthropic/{route.model}", {}
    if route.provider in ("azure", "openai") and _OPENAIS_OWN.match(route.model):
        return f"openai/{route.model}", {} if "responses" in speaks else {"responses_api": False}
    if route.provider in _NAMED_ALIKE and "chat" in speaks:
        return f"{route.provider}/{route.model}", {}
    uses_responses = speaks == ["responses"] or route.provider in _TRANSLATED
    return f"openai-api/{route.provider}/{route.model}", {"responses_api": True} if uses_responses else {}
