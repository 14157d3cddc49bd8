"""From the options a person gave to the server, model and price of each call."""

from collections.abc import Iterable
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from machine_core.errors import MachineError
from machine_core.money import MAX_AMOUNT, Nanos
from machine_core.providers import local
from machine_core.providers.catalog import PROVIDERS, choose_harness
from machine_core.providers.prices import Price, listed_price
from machine_core.record import Record

TINKER_JUDGE = "thinkingmachines/Inkling-Small"
TINKER_JUDGE_EFFORT = "medium"

Name = Annotated[str, Field(min_length=1, max_length=500)]


class ModelOptions(Record):
    """What the command line, the environment and machine.toml say about models."""

    harness: Name | None = None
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

    def over(self, defaults: "ModelOptions") -> "ModelOptions":
        """These options, with the defaults wherever they say nothing."""
        given = {name: value for name, value in self if value}
        if self.harness and self.harness != defaults.harness and defaults.harness:
            # An address or a model chosen for one harness means nothing to another.
            defaults = ModelOptions(prices=defaults.prices)
        return defaults.model_copy(update={**given, "prices": {**defaults.prices, **self.prices}})


class Route(Record):
    """Where one kind of call goes."""

    provider: str
    model: str
    base_url: str | None = None
    effort: str | None = None
    price: Price | None = None

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def harness(self) -> str:
        return self.provider

    @property
    def url(self) -> str:
        return self.base_url or PROVIDERS[self.provider].own_url

    @property
    def is_free(self) -> bool:
        return self.price is not None and self.price.is_free

    def worst_case(self, request_bytes: int, max_output_tokens: int) -> Nanos | None:
        """None where the model has no price."""
        return min(self.price.worst_case(request_bytes, max_output_tokens), MAX_AMOUNT) if self.price else None

    def missing_key(self) -> str | None:
        """What to do about it, if this route needs a key and there is none."""
        provider = PROVIDERS[self.provider]
        if provider.key_variable and not provider.key and self.url == provider.url:
            return f"{self.provider} needs a key. Set {provider.key_variable}, or choose another --harness."
        return None


class Routing(Record):
    """A job's options with its prices fixed, so that every worker charges alike."""

    harness: str
    options: ModelOptions
    prices: dict[str, Price] = Field(default_factory=dict)

    @classmethod
    def choose(cls, options: ModelOptions) -> Self:
        implied = "openai" if options.base_url else _provider_prefix(options.model or "")
        harness = choose_harness(options.harness or implied)
        if options.base_url and harness != "openai":
            raise MachineError(
                f"--base-url goes with --harness openai, so that the key of {harness} is sent to {harness} alone."
            )
        return cls(harness=harness, options=options)

    def agent(self, machine_model: str) -> Route:
        if self.options.model:
            return self.route(self.options.model, self.options.effort)
        runs_here = _provider_prefix(machine_model) == "local" or machine_model.endswith(".gguf")
        model = local.DEFAULT_MODEL if self.harness == "local" and not runs_here else machine_model
        return self.route(model, self.options.effort)

    def judge(self, agent: Route, model: str | None = None, effort: str | None = None) -> Route:
        named = self.options.judge_model or model or self.options.default_judge_model
        effort = self.options.judge_effort or effort
        if named:
            return self.route(named, effort)
        if agent.provider == "tinker":
            return self.route(TINKER_JUDGE, effort or TINKER_JUDGE_EFFORT)
        return agent.model_copy(update={"effort": effort})

    def route(self, model: str, effort: str | None = None) -> Route:
        provider = self.harness
        if provider == "echo":
            model = "echo"
        elif not self.options.base_url and (prefix := _provider_prefix(model)):
            provider, model = prefix, model.removeprefix(f"{prefix}/")
        price = self.prices.get(f"{provider}/{model}")
        return Route(provider=provider, model=model, base_url=self.options.base_url, effort=effort, price=price)

    def priced(self, routes: Iterable[Route]) -> Self:
        """Look up the price of each route. `price_as` stands for the first, and for any that has none."""
        prices = dict(self.prices)
        for position, route in enumerate({route.name: route for route in routes}.values()):
            price = self._own_price(route)
            if self.options.price_as and (position == 0 or price is None):
                price = self._borrowed_price(self.options.price_as, route.provider)
            if price:
                prices[route.name] = price
        return self.model_copy(update={"prices": prices})

    def _own_price(self, route: Route) -> Price | None:
        named = self.options.prices.get(route.name) or self.options.prices.get(route.model)
        return named or listed_price(route.provider, route.model, route.url if route.provider == "openai" else None)

    def _borrowed_price(self, model: str, provider: str) -> Price:
        if model in self.options.prices:
            return self.options.prices[model]
        lists = ["openrouter"] if _provider_prefix(model) == "openrouter" else ["tinker", "openai", "openrouter"]
        for candidate in sorted(lists, key=lambda name: name != provider):
            if price := listed_price(candidate, model.removeprefix("openrouter/")):
                return price
        raise MachineError(
            f"--price-as {model}: that model has no known price either. "
            f'Give one in machine.toml under [prices."{model}"], with input and output in dollars per million tokens.'
        )


def _provider_prefix(model: str) -> str | None:
    return next((provider for provider in ("openrouter", "local") if model.startswith(f"{provider}/")), None)
