"""From the options a person gave to the server, model and price of each call."""

from collections.abc import Iterable
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from machine_core.models.prices import Price
from machine_core.models.provider import Provider
from machine_core.models.registry import PROVIDERS
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_core.records.faults import ProviderFault
from machine_core.records.money import MAX_AMOUNT, Nanos

UNCAPPED_REASONING_TOKENS = 16_000
_PRICE_LISTS = ("tinker", "openai", "openrouter")  # where --price-as looks, with the route's own provider first

Name = Annotated[str, Field(min_length=1, max_length=500)]


class ModelOptions(Record):
    """What the command line, the environment and machine.toml say about models."""

    harness: Name | None = None
    provider: Name | None = Field(None, description="Whose models an outside agent program uses.")
    base_url: Name | None = None
    model: Name | None = None
    effort: Name | None = None
    judge_model: Name | None = Field(None, description="Replaces every judge's model.")
    default_judge_model: Name | None = Field(None, description="For judges that name no model.")
    judge_effort: Name | None = None
    price_as: Name | None = None
    prices: dict[Name, Price] = Field(default_factory=dict)

    @field_validator("base_url")
    @classmethod
    def _plain_http_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not url.isprintable():
            raise ValueError("give a URL such as http://127.0.0.1:8000/v1")
        if parts.username or parts.password or parts.query:
            raise ValueError("the URL is stored, so it may hold no password or query; put the key in OPENAI_API_KEY")
        return url.rstrip("/")

    @property
    def program(self) -> str | None:
        """A harness is either a provider, under our own loop, or an agent program."""
        return self.harness if self.harness and self.harness not in PROVIDERS else None

    @property
    def named_provider(self) -> str | None:
        return self.provider if self.program else self.harness or self.provider

    def over(self, defaults: "ModelOptions") -> "ModelOptions":
        """These options, with the defaults wherever they say nothing."""
        given = {name: value for name, value in self if value}
        usual = defaults.named_provider
        if usual and self.named_provider not in (None, usual):
            # An address or a model chosen for one provider means nothing to another.
            defaults = ModelOptions(harness=defaults.harness, prices=defaults.prices)
        elif self.harness:
            defaults = defaults.model_copy(update={"provider": usual if self.program else None})
        return defaults.model_copy(update={**given, "prices": {**defaults.prices, **self.prices}})


class Route(Record):
    """Where one kind of call goes."""

    provider: str
    model: str
    base_url: str | None = None
    effort: str | None = None
    price: Price | None = None
    program: str | None = Field(None, description="The outside agent program that drives the run.")
    sent_by: str | None = Field(None, description="Another provider, which makes the calls in its place.")

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def harness(self) -> str:
        return self.program or self.provider

    @property
    def sender(self) -> Provider:
        return PROVIDERS[self.sent_by or self.provider]

    @property
    def url(self) -> str:
        return self.base_url or PROVIDERS[self.provider].own_url

    @property
    def is_free(self) -> bool:
        return self.price is not None and self.price.is_free

    def worst_case(self, request_bytes: int, max_output_tokens: int) -> Nanos | None:
        """None where the model has no price."""
        most_output = max_output_tokens + self.uncapped_tokens
        return min(self.price.worst_case(request_bytes, most_output), MAX_AMOUNT) if self.price else None

    @property
    def uncapped_tokens(self) -> int:
        """An allowance for reasoning that the output cap does not bound, as xAI's does not, whoever resells it."""
        is_xai = self.model.lower().rpartition("/")[2].startswith("grok-") or "//api.x.ai" in (self.base_url or "")
        return UNCAPPED_REASONING_TOKENS if is_xai else 0

    def missing_key(self) -> str | None:
        """What to do about it, if this route needs a key and there is none."""
        provider = PROVIDERS[self.provider]
        if provider.key_variable and not provider.key and self.url == provider.url:
            option = "--provider" if self.program else "--harness"
            otherwise = f", or choose another {option}" if provider.drives_agents else ""
            return f"{self.provider} needs a key. Set {provider.key_variable}{otherwise}."
        return None

    def require_key(self) -> None:
        if remedy := self.missing_key():
            where = "On a team, keys are read where the workers and the server run."
            raise ProviderFault("blocked", f"{remedy} {where}", code="key")


class Routing(Record):
    """A job's options with its prices fixed, so that every worker charges alike."""

    harness: str
    options: ModelOptions
    prices: dict[str, Price] = Field(default_factory=dict)
    called: list[str] = Field(default_factory=list, description="The routes that were looked up, by name.")

    @property
    def lacks_a_price(self) -> bool:
        return not self.prices.keys() >= set(self.called)

    @property
    def program(self) -> str | None:
        return self.harness if self.options.provider else None

    @property
    def provider(self) -> str:
        return (self.program and self.options.provider) or self.harness

    def agent(self, machine_model: str) -> Route:
        model = PROVIDERS[self.provider].model_for(machine_model)
        route = self.route(self.options.model or model, self.options.effort)
        return route.model_copy(update={"program": self.program}) if self.program else route

    def judge(self, agent: Route, model: str | None = None, effort: str | None = None) -> Route:
        named = self.options.judge_model or model or self.options.default_judge_model
        effort = self.options.judge_effort or effort
        if named:
            return self.route(named, effort)
        if usual := PROVIDERS[agent.provider].default_judge:
            return self.route(usual[0], effort or usual[1])
        return agent.model_copy(update={"effort": effort, "program": None})

    def jev(self, model: str) -> Route:
        """Jev is TypeSafe's whatever the harness, except that a placeholder calls nobody."""
        if PROVIDERS[self.provider].is_placeholder:
            return self.route(model)
        return Route(provider="typesafe", model=model, price=self.prices.get(f"typesafe/{model}"))

    def route(self, model: str, effort: str | None = None) -> Route:
        provider = self.provider
        if PROVIDERS[provider].is_placeholder:
            model = provider
        elif not self.options.base_url and (prefix := provider_prefix(model)):
            provider, model = prefix, model.removeprefix(f"{prefix}/")
        price = self.prices.get(f"{provider}/{model}")
        return Route(
            provider=provider,
            model=model,
            base_url=self.options.base_url,
            effort=effort,
            price=price,
            sent_by=PROVIDERS[provider].sender_for(model, self.program),
        )

    def priced(self, routes: Iterable[Route]) -> Self:
        """Look up the price of each route. `price_as` stands for the first, and for any that has none."""
        prices = dict(self.prices)
        by_name = {route.name: route for route in routes}
        for position, route in enumerate(by_name.values()):
            price = self._own_price(route)
            if self.options.price_as and (position == 0 or price is None):
                price = self._borrowed_price(self.options.price_as, route.provider)
            if price:
                prices[route.name] = price
        return self.model_copy(update={"prices": prices, "called": list(by_name)})

    def _own_price(self, route: Route) -> Price | None:
        named = self.options.prices.get(route.name) or self.options.prices.get(route.model)
        return named or PROVIDERS[route.provider].price(route.model, route.url)

    def _borrowed_price(self, model: str, provider: str) -> Price:
        if model in self.options.prices:
            return self.options.prices[model]
        prefix = provider_prefix(model)
        for candidate in (
            [prefix] if prefix and prefix in _PRICE_LISTS else sorted(_PRICE_LISTS, key=lambda name: name != provider)
        ):
            if price := PROVIDERS[candidate].price(model.removeprefix(f"{prefix}/"), None):
                return price
        raise MachineError(
            f"--price-as {model}: that model has no known price either. "
            f'Give one in machine.toml under [prices."{model}"], with input and output in dollars per million tokens.'
        )


def provider_prefix(model: str) -> str | None:
    prefix, slash, _ = model.partition("/")
    return prefix if slash and prefix in PROVIDERS and PROVIDERS[prefix].is_model_prefix else None
