"""The providers that machine.toml names."""

from typing import Annotated, Any, Literal, TypeAlias
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field, field_validator

from machine_core.records.base import Record

Api: TypeAlias = Literal["chat", "responses", "messages"]

NAMED = "named"  # makes the calls of entries that are no built-in provider's
KEY_VARIABLES: set[str] = set()  # of the entries that this process has read, so that their keys are hidden too


def plain_http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not url.isprintable():
        raise ValueError("give a URL such as http://127.0.0.1:8000/v1")
    if parts.username or parts.password or parts.query:
        raise ValueError("the URL is stored, so it may hold no password or query; put the key in its variable")
    return url.rstrip("/")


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
