"""This provider calls the local model."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from machine_core.models.prices import FREE, Price
from machine_core.models.provider import ProviderRequest, Send
from machine_core.models.providers.chat.client import ChatProvider
from machine_core.models.providers.local import DEFAULT_MODEL, SLOTS, prepare, slot
from machine_core.models.route import Route
from machine_core.models.written import AskedApi
from machine_core.records.errors import MachineError
from machine_core.records.faults import ProviderFault

SMALL_MODEL_TOKENS = 512  # past this the default model is only repeating itself, for minutes


class Local(ChatProvider):
    summary = "a small real model on this computer; free, no key"
    is_model_prefix = True
    has_structured_output = True
    usual_concurrency = 2 * SLOTS

    def speaks(self, route: Route, api: AskedApi) -> bool:
        return api == "chat"

    @contextmanager
    def prepare(self, request: ProviderRequest) -> Iterator[Send]:
        with ExitStack() as stack:
            try:
                url = stack.enter_context(slot(request.route.model, request.wait))
            except MachineError as error:
                raise ProviderFault("blocked", str(error)) from None
            yield partial(self.send, replace(request, route=request.route.model_copy(update={"base_url": url})))

    def price(self, model: str, url: str | None) -> Price:
        return FREE

    def model_for(self, wanted: str) -> str:
        """A machine's model is usually far too large, unless it is marked as one to run here."""
        return wanted if wanted.startswith(("local/", "local:")) or wanted.endswith(".gguf") else DEFAULT_MODEL

    def most_output_tokens(self, model: str) -> int | None:
        return SMALL_MODEL_TOKENS if model == DEFAULT_MODEL else None

    def download(self, model: str) -> None:
        prepare(model)
