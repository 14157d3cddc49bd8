"""This decides what a server's error reply means for the call, the job and the bill.

Its code counts first, then its status and headers, and its wording last. What it quotes never counts.
"""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal, TypeAlias

from machine_core.models.flex import refusal_of_flex
from machine_core.models.health import read_overflow
from machine_core.models.registry import without_keys
from machine_core.models.route import Route
from machine_core.records.faults import ProviderFault
from machine_core.records.text import excerpt

_Cause: TypeAlias = Literal[
    "quota", "key", "unknown_model", "price_rose", "busy", "overflow", "filtered", "malformed_call"
]

_CODES: dict[_Cause, set[str]] = {
    "quota": {"insufficient_quota", "billing_hard_limit_reached", "billing_not_active", "billing_error"},
    "key": {"invalid_api_key", "authentication_error", "api_key_invalid"},
    "unknown_model": {"model_not_found", "deploymentnotfound"},
    "busy": {"rate_limit_exceeded", "rate_limit_error", "resource_exhausted", "throttlingexception"},
    "overflow": {"context_length_exceeded", "exceed_context_size_error"},
    "filtered": {
        *("content_filter", "content_policy_violation", "invalid_prompt", "data_inspection_failed"),
        *("bio_policy", "cyber_policy", "misalignment_policy_violation", "image_content_policy_violation"),
    },
    "malformed_call": {"tool_use_failed", "output_parse_failed", "malformed_function_call"},
}
_WORDING: dict[_Cause, str] = {
    "malformed_call": r"^(error parsing|failed to parse|failed to call an?) (tool|function)"
    r"|malformed (tool|function).call",
    "quota": r"insufficient[ _](quota|credits?|balance|funds)|exceeded your current quota|billing[ _]hard[ _]limit"
    r"|credit balance|quota.{0,12}(exhausted|spent)|out of credits",
    "key": r"(invalid|incorrect)[ _]api[ _]key|api[ _]key not valid",
    "unknown_model": r"model_not_found|not a valid model|model identifier is invalid",
    "price_rose": r"satisfy the max price",
    "filtered": r"moderation|flagged|content[ _](management[ _])?(policy|filter)",
}
# A quoted name, such as 'max_tokens', is the server's own word. A quoted phrase is someone else's.
_QUOTED = re.compile(r"""(?<!\w)(["'`])(?![\w.-]*\1).*?(\1(?!\w)|\Z)|\b(raw|failed_generation|input)=.*""", re.DOTALL)
# Inside a 200, only a code such as these tells that the request is at fault, and that another try is of no use.
_BLAMES_THE_REQUEST = re.compile(r"invalid_|validationexception|data_residency|\w*image")
_GATEWAY_TIMEOUTS = (504, 524)  # the model behind the gateway may well have finished, and billed
_SERVICE_DOWN = (502, 503, 529)
_LONGEST_WAIT = 24 * 3600


@dataclass(frozen=True)
class _ErrorBody:
    text: str
    codes: set[str]
    status: int | None = None  # as a 200 with an error body gives it
    retry_delay: float | None = None


def own_words(said: str) -> str:
    return _QUOTED.sub("", said)


def refusal(route: Route, status: int, body: Any, headers: Mapping[str, str]) -> ProviderFault:
    error = _read_body(body)
    status = error.status if status == 200 and error.status else status
    message = f"{route.provider} answered {status}: {excerpt(without_keys(error.text), 300)}"
    wait = _retry_after(headers, error)
    cause = _cause(status, error, has_wait=wait is not None)

    if cause == "quota":
        return ProviderFault("blocked", f"The quota is spent; add credit with the provider. {message}", code=cause)
    if route.tier == "flex" and (
        of_flex := refusal_of_flex(route, status, own_words(error.text), error.codes, message)
    ):
        return of_flex
    if cause == "key":
        has_signed_in = not route.key and route.sender.signs_in
        what = "the sign-in and its permissions" if has_signed_in else route.key_variable or "its key_env"
        where = f"check {what} where the workers run"
        return ProviderFault("blocked", f"The key was refused; {where}. {message}", code=cause)
    if cause == "unknown_model":
        return ProviderFault("blocked", f"{route.url} does not serve {route.model}; check both. {message}", code=cause)
    if cause == "price_rose":
        remedy = "Run `machine prices --update`, or give the new price in machine.toml. Then start a new job."
        return ProviderFault("blocked", f"{route.name} now costs more than this job's price. {remedy}", code=cause)
    if cause == "busy" or cause == "filtered" or cause == "malformed_call":
        return ProviderFault(cause, message, retry_after=wait)
    if "overloaded_error" in error.codes:  # as Anthropic says it in the middle of a stream
        return ProviderFault("unavailable", message, retry_after=wait)
    is_about_the_request = 400 <= status < 500 and status not in (408, 409)
    is_about_the_request |= status == 200 and any(map(_BLAMES_THE_REQUEST.match, error.codes))
    said = own_words(error.text)
    if (cause or is_about_the_request) and (fault := read_overflow(said, message, is_certain=bool(cause))):
        return fault
    if is_about_the_request:
        return ProviderFault("rejected", message)
    kind: Literal["unavailable", "transient"] = "unavailable" if status in _SERVICE_DOWN else "transient"
    return ProviderFault(kind, message, may_be_billed=status in _GATEWAY_TIMEOUTS, retry_after=wait)


def _cause(status: int, error: _ErrorBody, *, has_wait: bool) -> _Cause | None:
    if status == 413:  # Groq gives it a rate limit's code, though the request could never pass
        return "overflow"
    if coded := next((cause for cause, codes in _CODES.items() if codes & error.codes), None):
        return coded
    said = own_words(error.text)
    worded = next((cause for cause, words in _WORDING.items() if re.search(words, said, re.I)), None)
    if status == 402:  # With a time to wait, it means that too much is in flight.
        return "busy" if has_wait else "quota"
    if status == 429:
        return "quota" if worded == "quota" and not has_wait else "busy"
    if status == 403:
        return worded if worded in ("quota", "filtered") else "key"
    if status >= 500:  # Ollama and llama.cpp answer 500 to a call that they cannot parse
        return worded if worded == "malformed_call" else None
    if 300 <= status < 400 or status in (404, 405):
        return worded if worded == "price_rose" else "unknown_model"
    return "key" if status == 401 else worded


def _read_body(body: Any) -> _ErrorBody:
    body = body[0] if isinstance(body, list) and body else body  # as Gemini sends it
    error = body.get("error", body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        return _ErrorBody(str(error)[:4000], set())
    details = (
        [one for one in error["details"] if isinstance(one, dict)] if isinstance(error.get("details"), list) else []
    )
    names = [*(error.get(field) for field in ("code", "type", "status")), *(one.get("reason") for one in details)]
    text = str(error.get("message") or error.get("Message") or error.get("detail") or error)
    codes = {str(name).lower() for name in names}
    delay = next(
        (_seconds(str(one["retryDelay"]).rstrip("s")) for one in [error, *details] if "retryDelay" in one), None
    )
    with suppress(LookupError, TypeError, ValueError, RecursionError):  # OpenRouter wraps its host's own error
        inner = _read_body(json.loads(error["metadata"]["raw"]))
        text, codes, delay = f"{text}: {inner.text}", codes | inner.codes, delay or inner.retry_delay
    return _ErrorBody(text[:4000], codes, error["code"] if isinstance(error.get("code"), int) else None, delay)


def _retry_after(headers: Mapping[str, str], error: _ErrorBody) -> float | None:
    if (milliseconds := _seconds(headers.get("retry-after-ms", ""), per_second=1000)) is not None:
        return milliseconds
    value = headers.get("retry-after", "")
    with suppress(ValueError, OverflowError):
        value = str(parsedate_to_datetime(value).timestamp() - time.time())
    return error.retry_delay if (seconds := _seconds(value)) is None else seconds


def _seconds(number: str, per_second: int = 1) -> float | None:
    with suppress(ValueError):
        return min(max(0.0, float(number) / per_second), _LONGEST_WAIT)
    return None
