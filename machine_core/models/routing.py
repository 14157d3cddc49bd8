"""A job's routing gives the server, the model and the price of each of its calls."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from machine_core.models.options import ModelOptions, provider_prefix
from machine_core.models.prices import Price
from machine_core.models.registry import ENDPOINT, PROVIDERS, is_placeholder
from machine_core.models.route import Route
from machine_core.models.services import NAMED, is_at_openai, model_name, respelt
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_core.records.savings import Tier

_PRICE_LISTS = ("tinker", "openai", "openrouter")  # where --price-as looks, with the route's own provider first
_OLLAMA_TAG = re.compile(r"(latest|instruct|text|v?\d[\d.]*(x\d+)?[bm]?)([-_].*)?")  # as in mistral:7b-instruct


class Routing(Record):
    """This is what the edge made of a job's options. Its prices are fixed, so that every worker charges alike."""

    provider: str = Field(description="It serves every model whose name gives no other.")
    program: str | None = None
    options: ModelOptions = Field(default_factory=ModelOptions, description="They name no harness or provider.")
    prices: dict[str, Price] = Field(default_factory=dict)
    called: list[str] = Field(default_factory=list, description="The routes that were looked up, by name.")

    @model_validator(mode="before")
    @classmethod
    def _read_earlier_releases(cls, stored: Any) -> Any:
        """Their jobs sent every name to `base_url`, whichever provider it named, and must go on in the same way."""
        if not isinstance(stored, dict) or "harness" not in stored:
            return stored
        options, called = dict(stored["options"]), stored.get("called", [])
        whole = [name.partition("/")[2] for name in called] if options.get("base_url") else []
        return {
            "provider": options.get("provider") or stored["harness"],
            "program": options.get("provider") and stored["harness"],
            "options": options | {"harness": None, "provider": None, "whole_names": whole},
            "prices": {respelt(name): price for name, price in stored.get("prices", {}).items()},
            "called": [respelt(name) for name in called],
        }

    @property
    def lacks_a_price(self) -> bool:
        return not self.prices.keys() >= set(self.called)

    def as_options(self) -> ModelOptions:
        """Give the options that would choose the same models again, at the prices of that day."""
        harness = (self.program or self.provider) if self.called else None
        provider = self.provider if self.program else None
        return self.options.model_copy(update={"harness": harness, "provider": provider, "prices": {}})

    @property
    def chosen_model(self) -> str | None:
        """If an option chose the model, name the first that the job calls. This needs no provider to be installed."""
        return self.called[0] if self.options.model and self.called else None

    def agent(self, machine_model: str) -> Route:
        model = PROVIDERS[self.provider].model_for(machine_model)
        route = self._at_tier(self.route(self.options.model or model, self.options.effort))
        return route.model_copy(update={"program": self.program, "temperature": self.options.temperature})

    def speaker(self, machine_model: str, models: Mapping[str, str]) -> Route:
        """Add an outside agent's other models. A name that the machine maps to its own model follows that one."""
        usual = PROVIDERS[self.provider].model_for
        chosen = {name: usual(model) for name, model in models.items() if model != machine_model}
        for name, (model, *others) in self.options.mapped_models.items():
            if others:
                raise MachineError(f"--map gives {name} several models. Give one, or compare them with: machine matrix")
            chosen[name] = model
        mapped = {name: self._at_tier(self.route(model)) for name, model in chosen.items()}
        return self.agent(machine_model).model_copy(update={"mapped": mapped, "python": self.options.python})

    def at(self, tier: Tier | None) -> Self:
        return self.model_copy(update={"options": self.options.model_copy(update={"tier": tier})})

    def without_map(self) -> Self:
        return self.model_copy(update={"options": self.options.without_map()})

    def judge(self, agent: Route, model: str | None = None, effort: str | None = None) -> Route:
        named = self.options.judge_model or model or self.options.default_judge_model
        effort = self.options.judge_effort or effort
        if named:
            return self._at_tier(self.route(named, effort))
        if usual := agent.sender.default_judge:
            return self._at_tier(self._route_on(agent.provider, usual[0], effort or usual[1]))
        return agent.model_copy(update={"effort": effort, "program": None, "temperature": None})

    def _at_tier(self, route: Route) -> Route:
        """A free model has nothing to save, and embeddings are made at once."""
        if not self.options.tier or route.is_free or is_placeholder(route.provider) or "embed" in route.model:
            return route
        return route.model_copy(update={"tier": self.options.tier})

    def jev(self, model: str) -> Route:
        """Jev is always TypeSafe's, except that a placeholder calls nobody."""
        return self.route(model) if PROVIDERS[self.provider].is_placeholder else self._route_on("typesafe", model, None)

    def route(self, model: str, effort: str | None = None) -> Route:
        """Read a model's name. This is the only place that decides which provider it means."""
        if PROVIDERS[self.provider].is_placeholder:
            return self._route_on(self.provider, self.provider, effort)
        named = self._named_in(model)
        if named and self._base_url(self.provider):
            named = self._beside_base_url(model, *named)
        return self._route_on(*named or (self.provider, model), effort)

    def _named_in(self, name: str) -> tuple[str, str] | None:
        """Split a name that gives its provider. A path such as tinker://… stays whole."""
        provider, _, model = name.partition(":")
        is_known = provider in self.options.providers or (provider in PROVIDERS and PROVIDERS[provider].drives_agents)
        if model and is_known:
            return provider, name if model.startswith("//") else model
        return (prefix, name.partition("/")[2]) if (prefix := provider_prefix(name)) else None

    def _beside_base_url(self, name: str, provider: str, model: str) -> tuple[str, str] | None:
        """The server at `base_url` may have a model of the whole name. Give None if that is what the name means."""
        is_tag = provider not in (self.provider, *self.options.providers) and _OLLAMA_TAG.fullmatch(model)
        if name in self.options.whole_names or (is_tag and not provider_prefix(name)):
            return None
        may_mean_either = name not in self.called and not is_at_openai(self.options.base_url or "")
        if provider_prefix(name):
            there, remedy = model_name(self.provider, name), f"For {provider} itself, write {provider}:{model}."
        elif provider == self.provider and may_mean_either and PROVIDERS[provider].price(model, None):
            there = model
            remedy = f"For {provider} itself, leave out base_url, and name your server under [providers.NAME]."
        else:
            return provider, model
        raise MachineError(
            f"{name} is ambiguous beside --base-url. For the server at {self.options.base_url}, write {there}. {remedy}"
        )

    def _base_url(self, provider: str) -> str | None:
        """It moves only the job's own provider, so that no other's key is sent there."""
        return self.options.base_url if provider == self.provider != NAMED else None

    def _route_on(self, provider: str, model: str, effort: str | None) -> Route:
        sent_by = PROVIDERS[provider].sender_for(model, self.program) if provider in PROVIDERS else None
        if entry := None if self._base_url(provider) else self.options.providers.get(provider):
            sent_by = None if provider in PROVIDERS and PROVIDERS[provider].takes_entry else NAMED
        return Route(
            provider=provider,
            model=model,
            base_url=self._base_url(provider),
            effort=effort,
            price=self.prices.get(model_name(provider, model)),
            sent_by=sent_by,
            entry=entry,
        )

    def priced(self, routes: Iterable[Route]) -> Self:
        """Look up the price of each route. `price_as` stands for the first, and for any that has none."""
        prices = dict(self.prices)
        by_name = {route.name: route for route in routes}
        for position, route in enumerate(by_name.values()):
            price = route.price if route.provider == ENDPOINT else self._own_price(route)
            if self.options.price_as and (position == 0 or price is None) and route.provider != ENDPOINT:
                price = self._borrowed_price(self.options.price_as, route.provider)
            if price:
                prices[route.name] = price
        return self.model_copy(update={"prices": prices, "called": list(by_name)})

    def _own_price(self, route: Route) -> Price | None:
        names = f"{route.provider}:{route.model}", f"{route.provider}/{route.model}", route.model
        given = next(filter(None, map(self.options.prices.get, names)), None)
        return given or (route.sender if route.entry else PROVIDERS[route.provider]).price(route.model, route.url)

    def _borrowed_price(self, model: str, provider: str) -> Price:
        if model in self.options.prices:
            return self.options.prices[model]
        named = self._named_in(model)
        if named and (price := self._own_price(self._route_on(*named, None).model_copy(update={"base_url": None}))):
            return price
        # A provider's own list counts here even if a variable has moved its address.
        listings = [named] if named and named[0] in PROVIDERS else []
        listings += [(name, model) for name in sorted(_PRICE_LISTS, key=lambda name: name != provider)]
        for name, listed in listings:
            if price := PROVIDERS[name].price(listed, None):
                return price
        raise MachineError(
            f"--price-as {model}: that model has no known price either. "
            f'Give one in machine.toml under [prices."{model}"], with input and output in dollars per million tokens.'
        )
