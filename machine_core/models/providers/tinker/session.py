"""This session of the Tinker SDK waits for as long as Tinker says that work is pending, since that work is billed.

Silence ends a wait. The SDK by itself would go on asking for hours.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from machine_core.models.providers.tinker import own_service
from machine_core.models.providers.tinker.listener import Heard, Listener
from machine_core.models.refusals import refusal
from machine_core.models.registry import PROVIDERS, without_keys
from machine_core.models.route import Route
from machine_core.records.errors import describe, install_extra
from machine_core.records.faults import Interruption, ProviderFault
from machine_core.records.text import excerpt
from machine_core.records.threads import in_a_thread

if TYPE_CHECKING:
    from tinker import APIFuture, RestClient, ServiceClient

T = TypeVar("T")

GRACE_SECONDS = 30.0  # for work already paid for to end and be saved, once the job is halted
_POLL_SECONDS = 0.1
_CLOSING_SECONDS = 2.0


class Grace:
    """This check-in holds back an `Interruption` for `GRACE_SECONDS`, and until it is itself `least` seconds old."""

    def __init__(self, check_in: Callable[[], None], least: float = 0) -> None:
        self._check_in = check_in
        self._earliest = time.monotonic() + least
        self._halted_at: float | None = None

    def __call__(self) -> None:
        try:
            self._check_in()
        except Interruption:
            now = time.monotonic()
            self._halted_at = self._halted_at or now
            if now >= max(self._halted_at + GRACE_SECONDS, self._earliest):
                raise


@dataclass(frozen=True)
class SentRequest(Generic[T]):
    future: "futures.Future[T]"
    heard: Heard


class TinkerSession:
    """`check_in` is called during each wait, and raises an `Interruption` once the work is no longer wanted.

    `timeout` is the seconds for which Tinker may say nothing of a request.
    """

    def __init__(self, route: Route, timeout: float, check_in: Callable[[], None] = lambda: None) -> None:
        os.environ.setdefault("TINKER_TELEMETRY", "0")
        logging.getLogger("tinker").setLevel(logging.CRITICAL)  # its faults are ours to report, without the key
        try:
            import tinker
        except ImportError:
            raise ProviderFault("blocked", f"The Tinker SDK is not installed. {install_extra('tinker')}") from None
        provider = PROVIDERS["tinker"]
        self._url = own_service()
        self._key = provider.key or (self._url and "tml-none")
        if not self._key or not self._key.startswith(("tml-", "eyJ")):
            raise ProviderFault("blocked", "Set TINKER_API_KEY, which starts with tml-, where the workers run.")
        self.service: ServiceClient = tinker.ServiceClient(base_url=self._url, api_key=self._key)
        self._route = route
        self._timeout = timeout
        self._listener = Listener(time.monotonic)
        self._grace = Grace(check_in)

    @cached_property
    def _rest(self) -> "RestClient":
        import tinker

        return tinker.RestClient(base_url=self._url, api_key=self._key)

    def hand_to(self, check_in: Callable[[], None]) -> None:
        """Hand it to another task, which has a check-in of its own."""
        self._grace = Grace(check_in)

    def delete(self, path: str) -> None:
        """Tinker charges for storage. Whatever cannot be deleted expires in the end."""
        with suppress(ProviderFault):
            self.wait(lambda: self._rest.delete_checkpoint_from_tinker_path(path))

    def longest_context(self, base_model: str) -> int | None:
        """Give it in tokens, if the server says. Refuses a model that it cannot train."""
        answer = self.wait(lambda: self._rest.get_server_capabilities())
        trainable = {model.model_name or "": model for model in answer.supported_models if model.trainable is not False}
        if base_model not in trainable:
            choices = excerpt(", ".join(sorted(trainable)), 1000)
            raise ProviderFault("rejected", f"Tinker cannot train {base_model}. Choose one of: {choices}")
        return trainable[base_model].max_context_length

    def wait(self, start: "Callable[[], APIFuture[T]]", grace: Grace | None = None) -> T:
        """Make a request, and give its result or raise `ProviderFault`. Tasks that share a session bring a `grace`."""
        return self.result(self.submit(start, grace), grace)

    def submit(self, start: "Callable[[], APIFuture[T]]", grace: Grace | None = None) -> SentRequest[T]:
        heard = Heard()
        # Even starting one can block, while the SDK connects.
        starting = in_a_thread(lambda: self._listener.follow(heard, start), "tinker")
        future = self.result(SentRequest(starting, heard), grace).future()
        self._listener.attach(self.service._session_holder)  # It is made by the first request, which is never billed.
        return SentRequest(future, heard)

    def result(self, request: SentRequest[T], grace: Grace | None = None) -> T:
        began = time.monotonic()
        try:
            while not futures.wait([request.future], _POLL_SECONDS).done:
                (grace or self._grace)()
                self._require_patience(request.heard, began)
        finally:
            request.future.cancel()
        try:
            return request.future.result()
        except Exception as error:
            raise self._fault(error, request.heard) from None

    def _require_patience(self, heard: Heard, began: float) -> None:
        # On a 402 the SDK sleeps and asks again for an hour. Work that was accepted before it may still end.
        is_unpaid = getattr(self.service._session_holder, "_first_billing_exception_time", None)
        if is_unpaid and (self._listener.withholds_results or not heard.is_accepted):
            raise _billed_if_accepted(refusal(self._route, 402, "payment required", {}), heard)
        if time.monotonic() - max(began, self._listener.silent_since(heard)) >= self._timeout:
            message = f"Tinker gave no news of a request for {self._timeout:g} s (MACHINE_CALL_TIMEOUT)."
            raise ProviderFault("transient", message, may_be_billed=True)

    def _fault(self, error: Exception, heard: Heard) -> ProviderFault:
        import tinker

        said = excerpt(without_keys(describe(error)), 300)
        for cause in _causes(error):  # the SDK wraps some refusals, and trips over others
            if isinstance(cause, tinker.NotFoundError):
                return ProviderFault("rejected", f"Tinker does not know the model or the checkpoint: {said}")
            if isinstance(cause, tinker.APIStatusError):
                fault = refusal(self._route, cause.status_code, cause.body, cause.response.headers)
                return _billed_if_accepted(fault, heard)
            if isinstance(cause, tinker.RequestFailedError) and cause.category.name == "User":
                return ProviderFault("rejected", f"Tinker refused the request: {said}")
        return ProviderFault("transient", f"Tinker failed: {said}", may_be_billed=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        self.close(finished=error is None)

    def close(self, *, finished: bool = True) -> None:
        closing = self.service.close("success" if finished else "interrupted").future()
        if not futures.wait([closing], _CLOSING_SECONDS).done:
            closing.cancel()


def _billed_if_accepted(fault: ProviderFault, heard: Heard) -> ProviderFault:
    """Tinker may refuse to give the result of work that it has done."""
    fault.may_be_billed |= heard.is_accepted
    return fault


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
