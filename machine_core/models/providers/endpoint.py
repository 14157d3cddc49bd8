"""A deployed agent is called as a model is, so that it is reserved for, retried and rate-limited like one."""

from typing import Any

from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.provider import Completion, ProviderRequest
from machine_core.models.providers.chat.client import ChatProvider
from machine_core.models.providers.chat.wire import encode_json, reported_cost
from machine_core.models.providers.replies import failure, json_or_text
from machine_core.models.registry import without_keys
from machine_core.models.route import Route
from machine_core.records.faults import ProviderFault
from machine_core.records.messages import AssistantMessage
from machine_core.records.text import as_text, excerpt


class EndpointProvider(ChatProvider):
    """A prompt's `extra_body` holds the `body` to post, the paths of the `answer` and `cost`, and the `key_header`."""

    drives_agents = False

    def encode(self, route: Route, prompt: Prompt, *, stream: bool) -> bytes:
        body: Any = prompt.extra_body["body"]
        return encode_json(body)

    def send(self, request: ProviderRequest, on_delta: OnDelta | None) -> Completion:
        route, settings, headers = request.route, request.prompt.extra_body, self.headers(request.route)
        if not route.key or settings["key_header"] != "Authorization":
            del headers["Authorization"]
            headers |= {str(settings["key_header"]): self.key_for(route)} if route.key else {}
        with self.connections.posted(request, route.model, headers) as (response, chunks):
            content = b"".join(chunks)
        body = json_or_text(content)
        if not 200 <= response.status < 300:
            raise failure(route, response.status, body, response.headers)

        cost = reported_cost({"cost": _at(body, str(settings["cost"]))}) if settings["cost"] else None
        if cost is None and route.price and not settings["cost"]:
            cost = route.worst_case(0, 0)
        if (answer := _at(body, str(settings["answer"]))) is _ABSENT:
            shown = excerpt(without_keys(content[:1000].decode(errors="replace")), 200)
            remedy = (
                f"The endpoint's reply has no `{settings['answer']}`. Give the right path as answer=. It was: {shown}"
            )
            fault = ProviderFault("rejected", remedy, may_be_billed=True)
            fault.reported_cost = cost
            raise fault
        text = "" if answer is None else as_text(answer)
        return Completion(AssistantMessage(text=without_keys(text), finish_reason="stop"), None, cost)


_ABSENT = object()


def _at(body: Any, path: str) -> Any:
    try:
        for step in filter(None, path.split(".")):
            body = body[int(step)] if isinstance(body, list) else body[step]
    except (LookupError, TypeError, ValueError):
        return _ABSENT
    return body
