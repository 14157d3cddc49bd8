"""Jev is TypeSafe's model for typed questions. It answers as a judge does, so that it shares the metered path.

The prompt's first message is a `Question` and its second the text to ask it of. The reply is a verdict.
"""

import json
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from machine_core.models.prices import Price
from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.provider import Completion, Provider, ProviderRequest
from machine_core.models.providers.sdk import no_reply
from machine_core.models.refusals import refusal
from machine_core.models.route import Route
from machine_core.records.base import Record
from machine_core.records.errors import install_extra
from machine_core.records.faults import ProviderFault
from machine_core.records.messages import AssistantMessage
from machine_core.records.text import excerpt
from machine_core.records.usage import MAX_TOKENS, Usage

if TYPE_CHECKING:
    from typesafe_sdk import SystemOneResponse, TypeSafeClient

_NAME = "criterion"
_TIMEOUT_SECONDS = 60


class Question(Record):
    type: Literal["noul", "score", "choice"]
    instructions: str
    levels: list[str] = Field(default_factory=list, description="For a score, from worst to best.")
    choices: dict[str, float] = Field(default_factory=dict, description="For a choice: what each label scores.")

    @property
    def wire(self) -> Any:
        criteria = self.levels or dict.fromkeys(self.choices)
        return {"type": self.type, "instructions": self.instructions, **({"criteria": criteria} if criteria else {})}

    def verdict(self, response: "SystemOneResponse") -> str:
        """Where the answer is missing or out of range, which the SDK does not check, say what is wrong with it."""
        model, top = excerpt(response.model), len(self.levels) - 1
        answer = response.answers.get(_NAME)
        if answer is None or answer.type != self.type:
            return f"{model} gave no {self.type}"
        if answer.type == "noul" and 0 <= answer.noul <= 1:
            score, said = answer.noul, f"a probability of {answer.noul:.3g}"
        elif answer.type == "score" and 0 <= answer.score <= top:
            score, said = (
                answer.score / top,
                f"{answer.score:.3g} of {top}, nearest {self.levels[round(answer.score)]!r}",
            )
        elif answer.type == "choice" and answer.choice in self.choices:
            score, said = self.choices[answer.choice], repr(answer.choice)
        else:
            return f"{model} gave a {self.type} that is out of range: {getattr(answer, self.type)!s:.40}"
        return json.dumps({"reason": f"{model} answered {said}.", "score": score})


class TypeSafe(Provider):
    summary = "Jev, which only grades"
    url = "https://api.typesafe.ai"
    url_variable = "TYPESAFE_BASE_URL"
    key_variable = "TYPESAFE_API_KEY"
    drives_agents = False

    def encode(self, route: Route, prompt: Prompt, *, stream: bool) -> bytes:
        return json.dumps([message.text for message in prompt.messages], ensure_ascii=False).encode(errors="replace")

    def send(self, request: ProviderRequest, on_delta: OnDelta | None) -> Completion:
        question, state = (message.text for message in request.prompt.messages)
        client = _client(request.route.url, self.key or "none")
        return _ask(client, request.route, Question.model_validate_json(question), state)

    def price(self, model: str, url: str | None) -> Price:
        return Price(input=Decimal("0.042"), output=Decimal(0))


@cache
def _client(url: str, key: str) -> "TypeSafeClient":
    try:
        import httpx2
        from typesafe_sdk import RetryPolicy, TypeSafeClient, TypeSafeError
    except ImportError:
        raise ProviderFault("blocked", f"Jev needs TypeSafe's SDK. {install_extra('jev')}") from None
    # No connection is kept idle, so there is nothing to close.
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
    http = httpx2.Client(timeout=_TIMEOUT_SECONDS, limits=limits, trust_env=not url.startswith("http://127.0.0.1:"))
    try:
        # A retry behind the ledger's back would be a call without a reservation.
        return TypeSafeClient(api_key=key, base_url=url, retry=RetryPolicy(max_retries=0), http_client=http)
    except TypeSafeError as error:
        raise ProviderFault("blocked", f"Check TYPESAFE_API_KEY. {error}") from None


def _ask(client: "TypeSafeClient", route: Route, question: Question, state: str) -> Completion:
    from typesafe_sdk import TypeSafeAPIConnectionError, TypeSafeAPIError, TypeSafeAPIResponseValidationError

    try:
        response = client.system_one(state=state, questions={_NAME: question.wire}, model=route.model)
    except TypeSafeAPIResponseValidationError as error:
        problem = f"{route.provider} sent an unreadable reply (at {excerpt(error.field_path)!r})"
        raise ProviderFault("transient", problem, may_be_billed=True) from None
    except TypeSafeAPIError as error:
        raise refusal(route, error.status, error.body, error.headers) from None
    except TypeSafeAPIConnectionError as error:
        raise no_reply(route, error) from None
    read, written = response.usage.input_tokens, response.usage.output_tokens or 0
    is_counted = read is not None and all(0 <= count <= MAX_TOKENS for count in (read, written))
    usage = Usage(input=read or 0, output=written) if is_counted else None
    return Completion(AssistantMessage(text=question.verdict(response), finish_reason="stop"), usage)
