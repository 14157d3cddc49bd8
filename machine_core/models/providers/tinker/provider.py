"""Tinker as a provider: its chat route, or the SDK's own sampling on a compatible server that has none."""

from machine_core.models.prices import Price
from machine_core.models.prompt import OnDelta
from machine_core.models.provider import Completion, ProviderRequest
from machine_core.models.providers.chat.client import ChatProvider
from machine_core.models.providers.tinker import own_service
from machine_core.models.providers.tinker.price_list import TINKER_PRICES
from machine_core.models.providers.tinker.sampling import Sampler
from machine_core.records.faults import ProviderFault


class Tinker(ChatProvider):
    summary = "Tinker; set TINKER_API_KEY"
    url = "https://tinker.thinkingmachines.dev/services/tinker-prod/oai/api/v1"
    url_variable = "TINKER_OPENAI_BASE_URL"
    key_variable = "TINKER_API_KEY"
    trains = True
    default_judge = "thinkingmachines/Inkling-Small", "medium"

    def __init__(self) -> None:
        super().__init__()
        self._sampler = Sampler()
        self._without_chat: set[str] = set()

    @property
    def own_url(self) -> str:
        url, service = super().own_url, own_service()
        return f"{service}/oai/api/v1" if service and url == self.url else url

    def send(self, request: ProviderRequest, on_delta: OnDelta | None) -> Completion:
        if request.route.weights:
            return self._sampler.send(request)
        if request.route.url not in self._without_chat:
            try:
                return super().send(request, on_delta)
            except ProviderFault as fault:
                if fault.code != "unknown_model" or not own_service():
                    raise
        completion = self._sampler.send(request)
        self._without_chat.add(request.route.url)
        return completion

    def price(self, model: str, url: str | None) -> Price | None:
        return TINKER_PRICES.get(model)

    def close(self) -> None:
        self._sampler.close()
        super().close()
