"""What a server's error reply means for the call, the job and the bill."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from machine_core.providers.catalog import PROVIDERS, without_keys
from machine_core.providers.model import ProviderFault
from machine_core.providers.routing import Route
from machine_core.text import excerpt

_CONTEXT_FULL = re.compile(
    r"context[ _](length|size|window)|maximum context|prompt is too long"
    r"|exceeds? the (model's )?max(imum)? .{0,20}tokens",
    re.IGNORECASE,
)
_QUOTA_SPENT = re.compile(
    r"insufficient[ _](quota|credits?|balance|funds)|exceeded your current quota|billing[ _]hard[ _]limit"
    r"|credit balance|quota.{0,12}(exhausted|spent)|out of credits",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"(invalid|incorrect)[ _]api[ _]key|api[ _]key not valid", re.IGNORECASE)
_UNKNOWN_MODEL = re.compile(r"model_not_found|not a valid model", re.IGNORECASE)
_ABOUT_THIS_INPUT = re.compile(r"moderation|flagged|content[ _](policy|filter)", re.IGNORECASE)
_GATEWAY_TIMEOUTS = (504, 524)  # the model behind the gateway may well have finished, and billed
_LONGEST_WAIT = 24 * 3600


def refusal(route: Route, status: int, body: Any, headers: Mapping[str, str]) -> ProviderFault:
    error = body.get("error", body) if isinstance(body, dict) else body
    if isinstance(error, dict) and status == 200 and isinstance(error.get("code"), int):
        status = error["code"]
    detail = str(error)[:4000]
    said = error.get("message") or detail if isinstance(error, dict) else detail
    message = f"{route.provider} answered {status}: {excerpt(without_keys(str(said)), 300)}"

    if status == 402 or _QUOTA_SPENT.search(detail):
        return ProviderFault("blocked", f"The quota is spent; add credit with the provider. {message}")
    if status == 401 or _BAD_KEY.search(detail) or (status == 403 and not _ABOUT_THIS_INPUT.search(detail)):
        variable = PROVIDERS[route.provider].key_variable
        return ProviderFault("blocked", f"The key was refused; check {variable} where the workers run. {message}")
    if status in (404, 405) or 300 <= status < 400 or _UNKNOWN_MODEL.search(detail):
        return ProviderFault("blocked", f"{route.url} does not serve {route.model}; check both. {message}")
    if status == 429:
        return ProviderFault("busy", message, retry_after=_retry_after(headers))
    if _CONTEXT_FULL.search(detail):
        return ProviderFault("context_full", message)
    if 400 <= status < 500 and status not in (408, 409):
        hint = " Leave out --effort for this model." if route.effort and "reasoning" in detail else ""
        return ProviderFault("rejected", message + hint)
    billed = status in _GATEWAY_TIMEOUTS
    return ProviderFault("transient", message, may_be_billed=billed, retry_after=_retry_after(headers))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    for read in (float, lambda date: parsedate_to_datetime(date).timestamp() - time.time()):
        with suppress(ValueError, OverflowError):
            return min(max(0.0, read(value)), _LONGEST_WAIT)
    return None
