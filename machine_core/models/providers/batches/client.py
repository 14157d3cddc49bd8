"""OpenAI's and Anthropic's batch services are asked alike, and their faults are read alike."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from importlib import import_module
from itertools import chain
from typing import Any

from machine_core.models.batch_service import SENDING_SECONDS, BatchReply, BatchService, ResultsGone
from machine_core.models.provider import Completion
from machine_core.models.providers.chat.wire import decode_json, encode_json
from machine_core.models.providers.replies import failure, json_or_text, lines_in, read_whole, reading
from machine_core.models.providers.sdk import SdkFormat, no_reply
from machine_core.models.route import Route
from machine_core.records.faults import ProviderFault

CLOCKS_DIFFER_BY = 3600  # A search for a batch goes back so many seconds further than our own clock says.
PAGE_SIZE = 100

_ASKING_SECONDS = 60
_NOT_FOUND = (404, 405, 410, 501)
_NOT_IN_A_BATCH = ("service_tier", "stream", "stream_options")


class SdkBatches(BatchService):
    def __init__(
        self,
        route: Route,
        sdk: SdkFormat,
        client: Any,
        headers: Mapping[str, str],
        decode: Callable[[dict[str, Any]], Completion],
    ) -> None:
        self._route = route
        self._format = sdk
        self._sdk = import_module(sdk.package)
        self._client = client
        self._headers = {name: value for name, value in headers.items() if name != "Content-Type"}
        self._decode = decode

    @property
    @abstractmethod
    def _batches(self) -> Any:
        """Give the SDK's resource."""

    def cancel(self, batch: str) -> None:
        try:
            with self._asking(self._unknown(batch)):
                self._batches.cancel(batch, **self._keywords())
        except ProviderFault:
            if not self.state(batch).has_ended:
                raise

    def read(self, reply: BatchReply) -> Completion:
        try:
            return read_whole(self._route, reply.status, {}, reply.body.encode(), self._decode)
        except ProviderFault as fault:
            fault.may_be_billed &= reply.status == 200  # A batch bills only the requests that succeeded.
            raise

    def _options(self, seconds: float = _ASKING_SECONDS) -> dict[str, Any]:
        return self._format.options(self._client, self._route, self._headers, seconds)

    def _keywords(self, seconds: float = _ASKING_SECONDS) -> dict[str, Any]:
        """Give the same options as the SDK's own methods take them."""
        options = self._options(seconds)
        return {"extra_headers": options["headers"], "extra_query": options["params"], "timeout": options["timeout"]}

    @contextmanager
    def _asking(self, if_not_found: ProviderFault, *, creates: bool = False) -> Iterator[None]:
        """Only a request that `creates` a batch can lead to a bill, and only if its answer leaves that open."""
        import httpx2

        try:
            try:
                with reading(self._route):
                    yield
            except self._sdk.APIStatusError as error:
                if error.status_code in _NOT_FOUND:
                    raise if_not_found from None
                fault = self._refusal(error.status_code, json_or_text(error.response.content), error.response.headers)
                fault.may_be_billed = error.status_code >= 500 or error.status_code == 408
                raise fault from None
            except (self._sdk.APIError, httpx2.HTTPError) as error:
                raise no_reply(self._route, error) from None
        except ProviderFault as fault:
            fault.may_be_billed &= creates
            raise

    def _refusal(self, status: int, body: Any, headers: Mapping[str, str]) -> ProviderFault:
        """What is said of a whole batch is never the doing of one run's agent."""
        fault = failure(self._route, status, body, headers)
        return fault if fault.is_passing or fault.kind == "blocked" else ProviderFault("rejected", str(fault))

    def _no_service(self) -> ProviderFault:
        remedy = "Check the address, or start a new job without --tier batch."
        return ProviderFault("blocked", f"{self._route.url} has no batch service. {remedy}")

    def _unknown(self, batch: str) -> ProviderFault:
        remedy = f"Check that {self._route.key_variable or 'the key'} is of the account and project that sent it."
        return ProviderFault("blocked", f"{self._route.url} does not know the batch {batch}. {remedy}", code="key")

    def _gone(self, batch: str) -> ResultsGone:
        return ResultsGone(f"{self._route.provider} no longer keeps the results of the batch {batch}.")

    def _seconds_left(self, started: float) -> float:
        """Once its time is up, another process may conclude that the batch was never created."""
        if (left := started + SENDING_SECONDS - time.monotonic()) <= 0:
            raise ProviderFault("transient", f"The batch could not be sent within {SENDING_SECONDS} s.")
        return left

    def _results(self, batch: str, path: str, at_least: int, read: Callable[[Any], BatchReply]) -> Iterator[BatchReply]:
        """A download that breaks off between two lines shows only in their number."""
        with self._asking(self._gone(batch)):
            options = self._options()
            options["headers"]["Accept"] = "application/binary"
            stream = self._sdk.Stream[object]
            opened = self._client.get(path, options=options, cast_to=object, stream=True, stream_cls=stream)
            with closing(opened.response) as response:
                for line in filter(bytes.strip, lines_in(chain(response.iter_bytes(), [b"\n"]))):
                    at_least -= 1
                    yield read(decode_json(line))
        if at_least > 0:
            raise ProviderFault("transient", f"{self._route.provider} broke off the results of the batch {batch}")


def batched(body: bytes) -> dict[str, Any]:
    return {name: value for name, value in decode_json(body).items() if name not in _NOT_IN_A_BATCH}


def reply_of(call: str, status: int, body: Any) -> BatchReply:
    return BatchReply(call, status, encode_json(body).decode())


def never_run(call: str, why: str) -> BatchReply:
    """A direct call that timed out in the provider's queue would have got this status."""
    return reply_of(call, 408, {"error": {"message": f"The batch {why} before this request was run."}})
