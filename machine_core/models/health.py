"""A process learns from calling a model whether it is failing everyone, and how large its context window is."""

import re
import threading
from dataclasses import dataclass
from typing import Literal

from machine_core.models.first_calls import FirstCalls
from machine_core.records.faults import ProviderFault

SMALLEST_USEFUL_CAP = 256

# Most text has four bytes a token. A guess by the first leaves room to spare, and one by the second wastes none.
_FEW_BYTES_PER_TOKEN, _MANY_BYTES_PER_TOKEN = 3, 5

_N = r"`?(\d[\d,]{0,12})"
_WINDOW = (
    rf"context (?:length|window|size)(?: is only| is| of)? \(?{_N}",
    rf"max_model_len\D{{0,20}}{_N}",
    rf"max_new_tokens` must be <= {_N}",
    rf"context limit: \d+ \+ \d+ > {_N}",
    rf"tokens > {_N} maximum",
    rf"tokens per minute \(TPM\): Limit {_N}",
)
_PROMPT = (
    rf"{_N} (?:input tokens|`inputs` tokens|in the messages|in your prompt|of text input|tokens from the input)",
    rf"(?:messages resulted in|prompt is too long:|context limit:) {_N}",
    rf"request \({_N} tokens\) exceeds",
)
# vLLM stops counting once the request is too long. Its number then follows from the cap, and not from the prompt.
_IS_NO_COUNT = re.compile(r"(at least|upper bound for) [\d,]+ input tokens")
_LARGEST_CAP = (
    rf"supports at most {_N} (?:completion|output) tokens",
    rf"max_tokens: \d+ > {_N}",
    rf"range of max_\w+ (?:is|should be) \[1, ?{_N}",
    rf"max_(?:completion_|output_)?tokens\W{{0,2}} must be (?:less than or equal to|at most|<=) {_N}",
)
_NAMES_THE_CAP = re.compile(
    r"max_(completion_|new_|output_)?tokens\W{0,2}( or \S+)?( value)? (is too|must be|cannot be|exceed)", re.IGNORECASE
)
_OVERFLOW = re.compile(
    r"context[ _]?(length|size|window|limit)|maximum context|(prompt|input) is too long"
    r"|exceeds? the (model's )?max(imum)? .{0,20}tokens",
    re.IGNORECASE,
)

FAILURES_IN_AN_OUTAGE = 5


@dataclass(frozen=True)
class ContextWindow:
    """Its sizes are in tokens. None is what the server did not say."""

    size: int | None = None
    largest_cap: int | None = None

    def cap_for(self, wanted: int, request_bytes: int) -> int:
        """Give a cap that should fit. Where a guess could cost the model much of its room, let the server count."""
        cap, prompt = min(wanted, self.largest_cap or wanted), request_bytes // _FEW_BYTES_PER_TOKEN
        if self.size is None:
            return cap
        return min(cap, self.size - prompt) if prompt * 4 <= self.size else cap

    def with_news(self, other: "ContextWindow") -> "ContextWindow":
        return ContextWindow(other.size or self.size, other.largest_cap or self.largest_cap)


class DoesNotFit(ProviderFault):
    """The prompt and the output cap together are more than the model takes."""

    def __init__(
        self,
        message: str,
        window: ContextWindow,
        prompt_tokens: int | None = None,
        *,
        blames: Literal["cap", "prompt"] | None = None,
    ) -> None:
        super().__init__("cap_too_large" if blames == "cap" else "context_full", message, code="output_cap")
        self.window = window
        self.prompt_tokens = prompt_tokens
        self._blames = blames

    @property
    def gives_no_limit(self) -> bool:
        """It blames the cap, and leaves us to find one that it takes."""
        return self.kind == "cap_too_large" and self.window == ContextWindow()

    def smaller_cap(self, sent: int, request_bytes: int) -> int | None:
        """Give one that is worth a try, if there is any."""
        size, largest = self.window.size, self.window.largest_cap
        if self._blames == "prompt":
            return None
        if largest and largest < sent:
            return largest
        if size and self.prompt_tokens:
            room = size - self.prompt_tokens
        elif size:  # A refusal costs nothing, while a cap that is too low may cut the reply off.
            room = size - request_bytes // _MANY_BYTES_PER_TOKEN
            if not SMALLEST_USEFUL_CAP <= room < sent:
                room = max(min(sent, size) * 3 // 4, SMALLEST_USEFUL_CAP)
        else:
            room = sent // 2
        return room if SMALLEST_USEFUL_CAP <= room < sent else None

    def final(self, cap: int, request_bytes: int, *, has_grown: bool) -> ProviderFault:
        """Whose fault it is, now that no smaller cap is left to try."""
        if self._blames == "prompt":
            is_the_cap = False
        elif self.window.size and self.prompt_tokens:
            is_the_cap = self.prompt_tokens + SMALLEST_USEFUL_CAP <= self.window.size
        else:  # a prompt has no more tokens than bytes
            is_short = request_bytes + SMALLEST_USEFUL_CAP <= (self.window.size or cap)
            is_the_cap = self.kind == "cap_too_large" or (is_short and not has_grown)
        if is_the_cap:
            remedy = f"An output cap of {cap:,} tokens does not fit this model. Lower the machine's max_output_tokens."
            return ProviderFault("blocked", f"{remedy} {self}", code="output_cap")
        if has_grown:
            return ProviderFault("context_full", str(self))
        remedy = "The input does not fit the model's context. Shorten it, or use a model with a larger one."
        return ProviderFault("input_too_long", f"{remedy} {self}")


def read_overflow(said: str, message: str, *, is_certain: bool = False) -> DoesNotFit | None:
    """`said` is the server's own words. `is_certain` if its status or code has already told."""
    window = ContextWindow(_number(_WINDOW, said), _number(_LARGEST_CAP, said))
    names_the_cap = bool(window.largest_cap or _NAMES_THE_CAP.search(said))
    if is_certain or names_the_cap or window.size or _OVERFLOW.search(said):
        counted = None if _IS_NO_COUNT.search(said) else _number(_PROMPT, said)
        return DoesNotFit(message, window, counted, blames="cap" if names_the_cap else None)
    return None


def _number(patterns: tuple[str, ...], said: str) -> int | None:
    found = next(filter(None, (re.search(pattern, said, re.IGNORECASE) for pattern in patterns)), None)
    return int(found[1].replace(",", "")) if found else None


class Health:
    """This is a circuit breaker. It only tells: the job is what stops sending, and probes."""

    def __init__(self) -> None:
        self.window = ContextWindow()
        self.has_answered = False
        self.first_calls = FirstCalls()
        self._lock = threading.Lock()
        self._failures: set[object] = set()  # since the last answer

    def answered(self) -> None:
        with self._lock:
            self.has_answered = True
            self._failures.clear()

    def failed(self, call: object, fault: ProviderFault) -> None:
        """One request may fail for its own sake however often it is tried, unless the service says it is down."""
        if fault.kind == "busy" or (fault.kind == "unreachable" and not self.has_answered):
            return
        with self._lock:
            if not self.is_down:
                self._failures.add(call if fault.kind == "transient" else object())

    @property
    def is_down(self) -> bool:
        return len(self._failures) >= FAILURES_IN_AN_OUTAGE
