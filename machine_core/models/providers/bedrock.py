"""Amazon Bedrock is called through Anthropic's and OpenAI's own clients for it."""

import json
import threading
from base64 import b64decode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar

from machine_core.models.providers.cloud import Cloud, SignedFormat, not_signed_in
from machine_core.models.providers.messages import MessagesFormat
from machine_core.models.providers.responses import ResponsesFormat
from machine_core.models.route import Route
from machine_core.models.services import ModelService
from machine_core.models.variables import EVER_HELD, keys_in_use, variable
from machine_core.models.written import Api
from machine_core.records.faults import ProviderFault

# A session reads these from the environment by itself, but not from a workspace's .env.
_SESSION = {
    "aws_access_key_id": "AWS_ACCESS_KEY_ID",
    "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "aws_session_token": "AWS_SESSION_TOKEN",
    "profile_name": "AWS_PROFILE",
}
_SIGN_IN = "Set AWS_BEARER_TOKEN_BEDROCK, or sign in as for the AWS command line."


class _Claude(SignedFormat, MessagesFormat):
    client_class = "AnthropicBedrock"

    def open(self, url: str, credentials: Mapping[str, Any], **options: Any) -> Any:
        """Given access keys, the client refuses to start while the variable of a token exists, even an empty one."""
        client = super().open(url, {"aws_region": credentials["aws_region"]}, **options)
        vars(client).update({"api_key": None, **credentials})
        return client

    def events(self, content_type: str, chunks: Iterable[bytes]) -> Iterable[bytes] | None:
        return _events_in_frames(chunks) if "amazon.eventstream" in content_type else None


class _OpenAI(SignedFormat, ResponsesFormat):
    def sdk_url(self, url: str) -> str:
        return f"{url.rstrip('/')}/openai/v1"

    def open(self, url: str, credentials: Mapping[str, Any], **options: Any) -> Any:
        from openai import OpenAI
        from openai.providers import bedrock

        names = {"aws_access_key": "access_key_id", "aws_secret_key": "secret_access_key"}
        given = {names.get(name, name.removeprefix("aws_")): value for name, value in credentials.items()}
        return OpenAI(provider=bedrock(endpoint="runtime", base_url=url, **given), **options)


def _events_in_frames(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Bedrock wraps each event in a binary frame. A garbled frame ends the stream, which then counts as broken off."""
    from botocore.eventstream import EventStreamBuffer, ParserError

    frames = EventStreamBuffer()
    with suppress(ParserError, LookupError, TypeError, ValueError):
        for chunk in chunks:
            frames.add_data(chunk)
            for frame in frames:
                if kind := frame.headers.get(":exception-type") or frame.headers.get(":error-code"):
                    said = frame.headers.get(":error-message") or json.loads(frame.payload).get("message")
                    yield json.dumps({"error": {"type": kind, "message": said}}).encode()
                else:
                    yield b64decode(json.loads(frame.payload)["bytes"])


class Bedrock(Cloud):
    key_variable = "AWS_BEARER_TOKEN_BEDROCK"
    url_variable = "ANTHROPIC_BEDROCK_BASE_URL"
    other_secrets = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")

    extra = "bedrock"
    packages = ("anthropic", "boto3")
    region_variables = ("AWS_REGION", "AWS_DEFAULT_REGION")
    apis: ClassVar[Mapping[str, Api]] = {"openai.": "responses", "anthropic.": "messages", "arn:": "messages"}
    serves = "models whose ids hold `anthropic.` or `openai.`, and Claude by the ARN of an inference profile"

    def __init__(self, service: ModelService) -> None:
        super().__init__(service)
        self._formats = {"messages": _Claude(), "responses": _OpenAI()}
        self._signing_in = threading.Lock()
        self._signed_in: dict[tuple[str | None, ...], Any] = {}

    @property
    def own_url(self) -> str:
        usual = self.region and f"https://bedrock-runtime.{self.region}.amazonaws.com"
        return variable(self.url_variable) or usual

    def credentials(self, route: Route) -> dict[str, Any]:
        """They are found before a call is reserved for, so that a lapsed sign-in pauses the job and costs nothing."""
        if route.key:
            return {"aws_region": self.region, "api_key": self.key_for(route)}
        found = self._from_session()
        EVER_HELD.update(zip(self.other_secrets, (found.secret_key, found.token or ""), strict=True))
        keys = {"aws_access_key": found.access_key, "aws_secret_key": found.secret_key}
        return {"aws_region": self.region, **keys, "aws_session_token": found.token}

    def _from_session(self) -> Any:
        import boto3
        from botocore import exceptions

        held = {setting: keys_in_use().values.get(name) for setting, name in _SESSION.items()}
        with self._signing_in:
            try:
                session = self._signed_in.pop(key := tuple(held.values()), None)
                session = session or boto3.Session(region_name=self.region, **held)
                if not (credentials := session.get_credentials()):
                    raise not_signed_in("AWS", _SIGN_IN)
                found = credentials.get_frozen_credentials()  # This renews those that are about to lapse.
            except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
                raise ProviderFault("unreachable", f"Cannot reach AWS to sign in ({type(error).__name__}).") from None
            except (exceptions.BotoCoreError, exceptions.ClientError, RuntimeError) as error:
                raise not_signed_in("AWS", _SIGN_IN, error) from None
            self._signed_in[key] = session
            return found
