"""Error replies, in the words and shapes that providers use."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from machine_core.models.refusals import refusal
from machine_core.models.route import Route
from tests.support.seeded import seeded

QUOTA = "You exceeded your current quota, please check your plan and billing details."
RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "34s"}


def read(status, message, headers=None, **fields):
    return refusal(
        Route(provider="openai", model="m"), status, {"error": {"message": message, **fields}}, headers or {}
    )


@pytest.mark.parametrize(
    ("fault", "kind", "wait"),
    [
        (read(429, QUOTA, {"retry-after": "7"}), "busy", 7),
        (read(429, QUOTA, {"retry-after-ms": "250", "retry-after": "1"}), "busy", 0.25),
        (read(429, QUOTA, details=[RETRY_INFO]), "busy", 34),
        (read(429, QUOTA, status_text="", code="rate_limit_exceeded"), "busy", None),
        (read(429, QUOTA, {"retry-after": "7"}, code="insufficient_quota"), "blocked", None),
        (read(429, QUOTA), "blocked", None),
        (read(503, "Invalid API key service is down; context length unknown"), "unavailable", None),
        (read(500, QUOTA), "transient", None),
        (read(500, "error parsing tool call: raw='{\"x\": 1', err=unexpected end"), "malformed_call", None),
        (
            read(400, "Failed to call a function.", code="tool_use_failed", failed_generation=QUOTA),
            "malformed_call",
            None,
        ),
        (read(400, "The response was filtered by our content management policy."), "filtered", None),
        (read(403, "Your input was flagged by moderation."), "filtered", None),
        (read(403, "Forbidden."), "blocked", None),
        (read(403, "Blocked.", code="misalignment_policy_violation"), "filtered", None),
        (read(402, QUOTA, {"retry-after": "7"}), "busy", 7),
        (read(200, "The image is broken.", code="image_parse_error"), "rejected", None),
        (read(200, "Try again.", code="server_error"), "transient", None),
        (read(400, f"Invalid value: '{QUOTA}'"), "rejected", None),
        (read(400, 'Bad role in {"content": "my context window is full"}'), "rejected", None),
        (read(400, "Unsupported parameter: 'max_tokens' is not supported with this model."), "rejected", None),
        (
            read(400, "Provider returned error", metadata={"raw": json.dumps({"error": {"code": "content_filter"}})}),
            "filtered",
            None,
        ),
    ],
)
def test_codes_status_and_headers_outrank_wording_and_quotes_never_count(fault, kind, wait):
    assert (fault.kind, fault.retry_after) == (kind, wait)


def test_an_error_body_may_be_a_list():
    body = [{"error": {"code": 429, "message": QUOTA, "status": "RESOURCE_EXHAUSTED", "details": [RETRY_INFO]}}]
    fault = refusal(Route(provider="openai", model="m"), 429, body, {})
    assert (fault.kind, fault.retry_after) == ("busy", 34)


@pytest.mark.parametrize(
    ("said", "cap"),
    [
        (
            "'max_tokens' is too large: 8192. This model's maximum context length is 4096 tokens "
            "and your request has 20 input tokens",
            4076,
        ),
        (
            "This model's maximum context length is 4096 tokens. "
            "However, you requested 8212 tokens (20 in the messages, 8192 in the completion).",
            4076,
        ),
        (
            "This endpoint's maximum context length is 4096 tokens. "
            "However, you requested about 8212 tokens (20 of text input, 8192 in the output).",
            4076,
        ),
        (
            "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 20 `inputs` tokens and 8192 `max_new_tokens`",
            4076,
        ),
        ("input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000", 2000),
        ("max_tokens is too large: 8192. This model supports at most 4096 completion tokens", 4096),
        ("max_tokens: 8192 > 4096, which is the maximum allowed number of output tokens", 4096),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 4096]", 4096),
        ("`max_tokens` must be less than or equal to `4096`", 4096),
        ("max_tokens=8192 cannot be greater than max_model_len=4096.", 4078),
        ("maximum context length is 8200 tokens. Your prompt contains at least 9 input tokens", 8182),
        ("maximum context length is 9000 tokens. It is over the upper bound for 808 input tokens", 6144),
        ("max_tokens is too large.", 4096),
        ("prompt is too long: 200100 tokens > 200000 maximum", None),
    ],
)
def test_the_cap_that_fits_is_read_from_the_refusal(said, cap):
    assert read(400, said).smaller_cap(8192, request_bytes=90) == cap


def test_llama_cpp_s_recorded_overflow(data):
    fault = refusal(Route(provider="openai", model="m"), 400, json.loads((data / "wire/overflow.json").read_text()), {})
    assert (fault.window.size, fault.prompt_tokens) == (2048, 3031)
    assert [fault.final(512, 9000, has_grown=grown).kind for grown in (True, False)] == [
        "context_full",
        "input_too_long",
    ]


fields = st.sampled_from(["error", "message", "code", "details", "retryDelay", "metadata", "raw", "status"])
leaves = st.none() | st.integers() | st.floats() | st.text() | st.sampled_from([QUOTA, "{}", "inf", "nan"])


@seeded
@given(
    st.integers(200, 599),
    st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(fields, inner)),
    st.text(),
)
def test_any_error_reply_is_a_fault_with_a_bounded_wait(status, body, header):
    fault = refusal(Route(provider="openai", model="m"), status, body, {"retry-after": header})
    assert 0 <= (fault.retry_after or 0) <= 24 * 3600
