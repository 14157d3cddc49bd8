"""An outside agent's request goes on as it was written, to any provider that speaks its format."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field, field_validator

from machine_core.records.base import Record
from machine_core.records.faults import ProviderFault
from machine_core.records.text import excerpt

Api: TypeAlias = Literal["chat", "responses", "messages"]
AskedApi: TypeAlias = Api | Literal["embeddings"]

_FEATURE_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta")
CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")
_TIERS_AT_LIST_PRICE = ("auto", "default", "standard_only")

# A provider bills for each of these beyond the request's bytes and the output cap, or at rates that we do not hold.
UNBOUNDED_FIELDS = (
    *("audio", "background", "best_of", "container", "conversation", "fallbacks", "mcp_servers"),
    *("models", "plugins", "prediction", "prompt", "search_parameters", "speed", "web_search_options"),
)
_USUAL_VALUES = {"speed": "standard", "best_of": 1}
_UNBOUNDED_CONTENT = (
    *("file", "input_file", "input_audio", "audio_url", "video_url"),
    *("item_reference", "container_upload"),
)
_TOOLS_OF_THE_AGENT = (
    *("function", "custom", "namespace", "local_shell", "apply_patch"),
    *("bash_", "text_editor_", "memory_", "computer_2"),
)


class WrittenRequest(Record):
    api: AskedApi
    body: dict[str, Any]
    headers: dict[str, Annotated[str, Field(pattern=r"^[ -~]*$")]] = Field(default_factory=dict)
    lost: list[str] = Field(default_factory=list, description="What a translation could not carry.")
    earlier_tokens: int = Field(0, ge=0, description="Of the stored response that it continues, which is billed again.")

    @field_validator("headers", mode="before")
    @classmethod
    def _only_features(cls, headers: Any) -> Any:
        """The agent's other headers name its key, its account or its client."""
        if not isinstance(headers, Mapping):
            return headers
        return {name: value for name, value in headers.items() if name in _FEATURE_HEADERS}

    @property
    def is_streamed(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def choices(self) -> int:
        """Each is billed as a reply of its own."""
        return count if isinstance(count := self.body.get("n"), int) and count > 1 else 1

    @property
    def without_billing(self) -> dict[str, Any]:
        """Give the body without its output cap and without a tier at another price, which are ours to set."""
        ours = CAPS if self.body.get("service_tier") in _TIERS_AT_LIST_PRICE else (*CAPS, "service_tier")
        return {name: value for name, value in self.body.items() if name not in ours}

    def require_bounded(self) -> None:
        if what := next(self._unbounded(), None):
            remedy = "No reservation can bound what that costs. Switch it off in the agent."
            raise ProviderFault("blocked", f"The agent asked for {excerpt(what)}. {remedy}")

    def require_translatable(self, model: str) -> None:
        if self.api == "embeddings":
            remedy = "Map that name to a model that does, with --map NAME=PROVIDER:MODEL."
            raise ProviderFault("blocked", f"The agent asked for embeddings, which {model} does not make. {remedy}")
        if self.lost:
            raise ProviderFault(
                "blocked",
                f"The agent's request has {excerpt(', '.join(dict.fromkeys(self.lost)), 200)}, which cannot be "
                f"translated for {model}. Switch that off in the agent, or use a provider that speaks its format. "
                f'In machine.toml, that is one with api = "{self.api}".',
            )

    def _unbounded(self) -> Iterator[str]:
        body = self.body
        yield from (
            f"`{name}`" for name in UNBOUNDED_FIELDS if body.get(name) and body[name] != _USUAL_VALUES.get(name)
        )
        if self.choices > 1 and self.is_streamed:
            yield "`n` above 1 in a stream"
        if self.api == "embeddings":
            return
        parts, tools = _parts_and_tools(body)
        for tool in tools:
            if not str(tool.get("type") or "custom").startswith(_TOOLS_OF_THE_AGENT):
                yield f"the provider's own tool {tool['type']}"
        for part in parts:
            source = part.get("source")
            is_stored_or_binary = isinstance(source, dict) and source.get("type") not in _sources_of(part)
            if part.get("type") in _UNBOUNDED_CONTENT or is_stored_or_binary or part.get("file_id"):
                yield f"content of type {part.get('type')}"


def asks_for_long_cache(body: dict[str, Any]) -> bool:
    parts, tools = _parts_and_tools(body)
    marks = (part.get("cache_control") for part in (body, *tools, *parts))
    return any(isinstance(mark, dict) and mark.get("ttl") not in (None, "5m") for mark in marks)


def _parts_and_tools(body: dict[str, Any]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    parts = [*_parts([body.get("system"), body.get("messages"), body.get("input")])]
    return parts, [tool for holder in (body, *parts) for tool in _parts(holder.get("tools"))]


def _sources_of(part: dict[str, Any]) -> tuple[str, ...]:
    """A PDF's pages, or a file that the provider holds, may come to more tokens than the request has bytes."""
    return ("base64", "url") if part.get("type") == "image" else ("text", "content")


def _parts(content: Any) -> Iterator[dict[str, Any]]:
    """List every message and every part of one, but not what the model wrote as a tool's arguments."""
    if isinstance(content, list):
        for one in content:
            yield from _parts(one)
    elif isinstance(content, dict):
        yield content
        yield from _parts([content.get("content"), content.get("output")])
