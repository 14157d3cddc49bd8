"""Vertex AI serves Claude through Anthropic's own client for it, and Gemini in Chat Completions."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import quote

from machine_core.models.prices import Price
from machine_core.models.prompt import Prompt
from machine_core.models.provider import ProviderRequest, Send
from machine_core.models.providers.cloud import Cloud, SignedFormat, not_signed_in
from machine_core.models.providers.messages import MessagesFormat
from machine_core.models.route import Route
from machine_core.models.services import ModelService, without_version
from machine_core.models.variables import keys_in_use, variable
from machine_core.models.written import Api
from machine_core.records.faults import ProviderFault

_PROJECT = ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_HOSTS = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
_SAME_PRICE_EVERYWHERE = ("gemini-1", "gemini-2")
_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
_SIGN_IN = f"Run `gcloud auth application-default login`, or export {_FILE}."


class _Claude(SignedFormat, MessagesFormat):
    client_class = "AnthropicVertex"

    def sdk_url(self, url: str) -> str:
        return f"{without_version(url)}/v1"

    def own_headers(self, client: Any, headers: Mapping[str, Any]) -> dict[str, Any]:
        return dict(headers)  # They hold the token of the hour.


class Vertex(Cloud):
    key_variable = "VERTEX_ACCESS_TOKEN"
    url_variable = "ANTHROPIC_VERTEX_BASE_URL"

    extra = "vertex"
    packages = ("anthropic", "google.auth", "requests")
    region_variables = ("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION")
    usual_region = "global"
    apis: ClassVar[Mapping[str, Api]] = {"claude": "messages", "gemini": "chat"}
    serves = "Claude and Gemini"

    def __init__(self, service: ModelService) -> None:
        super().__init__(service)
        self._formats = {"messages": _Claude()}
        self._signing_in = threading.Lock()
        self._signed_in: tuple[Any, str | None] | None = None

    @property
    def own_url(self) -> str:
        host = _HOSTS.get(self.region, f"{self.region}-aiplatform")
        return variable(self.url_variable) or (self.region and f"https://{host}.googleapis.com/v1")

    def price(self, model: str, url: str | None) -> Price | None:
        return super().price(model.removeprefix("google/"), url)

    def is_regional(self, route: Route) -> bool:
        return self.region != "global" and not route.model.removeprefix("google/").startswith(_SAME_PRICE_EVERYWHERE)

    def body(self, route: Route, prompt: Prompt, *, stream: bool) -> dict[str, Any]:
        body = super().body(route, prompt, stream=stream)
        return body | {"model": f"google/{route.model}"} if route.model.startswith("gemini") else body

    @contextmanager
    def prepare(self, request: ProviderRequest) -> Iterator[Send]:
        """We sign in before a call is reserved for, so that a lapsed sign-in pauses the job and costs nothing."""
        self.key_for(route := request.route)
        if self.api_for(route) == "chat":
            place = f"projects/{quote(self._project(route), safe=':')}/locations/{self.region}"
            url = f"{without_version(route.url)}/v1/{place}/endpoints/openapi"
            request = replace(request, route=route.model_copy(update={"base_url": url}))
        with super().prepare(request) as send:
            yield send

    def key_for(self, route: Route) -> str:
        return super().key_for(route) if route.key else str(self._sign_in()[0].token)

    def credentials(self, route: Route) -> dict[str, Any]:
        return {"region": self.region, "project_id": self._project(route)}

    def _project(self, route: Route) -> str:
        project = next(filter(None, map(variable, _PROJECT)), None) or (None if route.key else self._sign_in()[1])
        if not project:
            raise ProviderFault("blocked", f"vertex needs a project. Set {_PROJECT[1]}.")
        return project

    def _sign_in(self) -> tuple[Any, str | None]:
        """Give Google's credentials, with a token that has not lapsed, and their project."""
        import google.auth
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.auth.transport.requests import Request

        if _FILE in keys_in_use().values:  # Google's library would pass it over, and sign in as someone else.
            raise not_signed_in("Google Cloud", f"Export {_FILE}, which is not read from .env.")
        with self._signing_in:
            found, self._signed_in = self._signed_in, None
            try:
                if not found:
                    logging.getLogger("google.auth").setLevel(logging.ERROR)  # We tell what is missing ourselves.
                    found = google.auth.default(_SCOPES)
                if not found[0].valid:
                    found[0].refresh(Request())
            except TransportError:
                raise ProviderFault("unreachable", "Cannot reach Google to sign in.") from None
            except GoogleAuthError as error:
                raise not_signed_in("Google Cloud", _SIGN_IN, error) from None
            self._signed_in = found
            return found
