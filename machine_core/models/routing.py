"""A job's routing gives the server, the model and the price of each of its calls."""

import re
from collections.abc import Iterable, Mapping
from operator import not_
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from machine_core.models.prices import NO_PREMIUMS, Premiums, Price
from machine_core.models.provider import Provider
from machine_core.models.registry import ENDPOINT, PROVIDERS, is_placeholder
from machine_core.models.services import NAMED, BaseUrl, ProviderEntry, ProviderName, is_at_openai, model_name, respelt
from machine_core.models.variables import variable
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_core.records.faults import ProviderFault
from machine_core.records.money import MAX_AMOUNT, Nanos
from machine_core.records.savings import Tier

UNCAPPED_REASONING_TOKENS = 16_000
_PRICE_LISTS = ("tinker", "openai", "openrouter")  # where --price-as looks, with the route's own provider first
_MAY_NAME_A_PROVIDER = re.compile(r"[\w-]+:")
_OLLAMA_TAG = re.compile(r"(latest|instruct|text|v?\d[\d.]*(x\d+)?[bm]?)([-_].*)?")  # as in mistral:7b-instruct

Name = Annotated[str, Field(min_length=1, max_length=500)]


class ModelChoice(Record):
    """A user says this about the models of one job. Each description is the help text of an option."""

    heading: ClassVar[str] = "Models"

    harness: Name | None = Field(
        None,
        description="Call models through this provider, such as tinker, openai, anthropic, local or echo. You can "
        "also name an agent program, such as pi or opencode.",
    )
    provider: Name | None = Field(None, description="With pi or opencode, call this provider's models.")
    base_url: BaseUrl | None = Field(
        None, description="Call this OpenAI-compatible server for every model that names no provider."
    )
    model: Name | None = Field(
        None, description="Use this model instead of the machine's own. Write MODEL or PROVIDER:MODEL."
    )
    effort: Name | None = Field(None, description="Set the model's reasoning effort, such as low, medium or high.")
    temperature: float | None = Field(
        None, ge=0, le=2, description="Sample at this temperature instead of the machine's own."
    )
    judge_model: Name | None = Field(None, description="Use this model for every judge.")
    judge_effort: Name | None = Field(None, description="Set the judges' reasoning effort.")
    tier: Tier | None = Field(
        None,
        exclude_if=not_,
        description="Use the provider's slower tier for the agent and the judges, at about half the price.",
    )
    price_as: Name | None = Field(None, description="Charge the model at the price of this other model.")
    map: list[Name] = Field(
        [],
        max_length=1000,
        description="With ASKED=MODEL, use MODEL when the agent asks for the name ASKED. You can repeat this option.",
    )
    python: Name | None = Field(
        None, description="Run a function agent or an Inspect task with this Python interpreter."
    )

    @field_validator("map", mode="before")
    @classmethod
    def _as_pairs(cls, given: Any) -> Any:
        """A program may give a mapping, in which `matrix` takes a list of models for a name."""
        if not isinstance(given, Mapping):
            return [given] if isinstance(given, str) else given
        return [f"{name}={one}" for name, to in given.items() for one in (to if isinstance(to, list | tuple) else [to])]

    @field_validator("map")
    @classmethod
    def _name_both_sides(cls, pairs: list[str]) -> list[str]:
        for pair in pairs:
            if not all(side.strip() for side in pair.partition("=")):
                raise ValueError(f"write ASKED=MODEL, such as small=openai:MODEL, and not {pair!r}")
        return pairs

    @property
    def mapped_models(self) -> dict[str, list[str]]:
        """Give the models that `map` names, by the name that an agent asks for."""
        models: dict[str, list[str]] = {}
        for name, _, model in (pair.partition("=") for pair in self.map):
            models.setdefault(name.strip(), []).append(model.strip())
        return models


class ModelOptions(ModelChoice):
    """This adds to a job's choice of models what the environment and machine.toml say about them."""

    default_judge_model: Name | None = Field(None, description="For judges that name no model.")
    prices: dict[Name, Price] = Field(default_factory=dict)
    providers: dict[ProviderName, ProviderEntry] = Field(default_factory=dict)
    whole_names: list[str] = Field(default_factory=list, description="These go to `base_url` as they are written.")

    @property
    def program(self) -> str | None:
        """A harness is either a provider, under our own loop, or an agent program."""
        return self.harness if self.harness and self.harness not in PROVIDERS else None

    @property
    def named_provider(self) -> str | None:
        return self.provider if self.program else self.harness or self.provider

    @property
    def recorded_model(self) -> str:
        """A version records the chosen provider with its model, so that it then runs with no option."""
        model, provider = (self.model or "").strip(), self.named_provider
        if self.base_url or not provider or provider not in PROVIDERS or PROVIDERS[provider].is_placeholder:
            return model
        if provider_prefix(model) or _MAY_NAME_A_PROVIDER.match(model):  # perhaps one that only the server knows
            return model
        return model_name(provider, model)

    def without_map(self) -> Self:
        """--map and --python are for the machine that is measured, and not for its counterpart."""
        return self.model_copy(update={"map": [], "python": None})

    def over(self, defaults: "ModelOptions") -> "ModelOptions":
        """Fill in the defaults wherever these options say nothing."""
        given = {name: value for name, value in self if value not in (None, {}, [])}
        usual = defaults.named_provider
        if usual and self.named_provider not in (None, usual):
            # An address or a model chosen for one provider means nothing to another.
            defaults = ModelOptions(harness=defaults.harness, prices=defaults.prices, providers=defaults.providers)
        elif self.harness:
            defaults = defaults.model_copy(update={"provider": usual if self.program else None})
        tables = {"prices": defaults.prices | self.prices, "providers": defaults.providers | self.providers}
        return defaults.model_copy(update=given | tables)


class Route(Record):
    """A route says where the calls of one role go, such as the agent's or a judge's."""

    provider: str
    model: str
    base_url: str | None = None
    effort: str | None = None
    price: Price | None = None
    program: str | None = Field(None, description="The outside agent program that drives the run.")
    sent_by: str | None = Field(None, description="Another provider, which makes the calls in its place.")
    entry: ProviderEntry | None = Field(None, description="The provider, if machine.toml is what names it.")
    temperature: float | None = None
    tier: Tier | None = Field(None, exclude_if=not_, description="The cheaper tier that its calls ask for.")
    weights: str | None = Field(None, description="For a rollout: the model's weights to sample from, keeping tokens.")
    python: str | None = Field(None, exclude_if=not_, description="The interpreter that the job gives its agent.")
    mapped: dict[str, "Route"] = Field(
        default_factory=dict, exclude_if=not_, description="The agent's other models, by the name that it asks for."
    )

    @property
    def with_mapped(self) -> list["Route"]:
        return [self, *self.mapped.values()]

    @property
    def name(self) -> str:
        return model_name(self.provider, self.model)

    @property
    def recorded_name(self) -> str:
        """A run or a report names the weights that were sampled, though they are charged as the model."""
        return model_name(self.provider, self.weights or self.model)

    @property
    def hashed_name(self) -> str:
        """Stored hashes were made from this spelling, so it cannot change."""
        return f"{self.provider}/{self.model}"

    @property
    def harness(self) -> str:
        """Only records use this, for their field of the same name."""
        return self.program or self.provider

    @property
    def sender(self) -> Provider:
        return PROVIDERS[self.sent_by or self.provider]

    @property
    def url(self) -> str:
        return self.base_url or (self.entry.base_url if self.entry else PROVIDERS[self.provider].own_url)

    @property
    def key_variable(self) -> str | None:
        return self.entry.key_env if self.entry else PROVIDERS[self.provider].key_variable

    @property
    def key(self) -> str | None:
        return variable(self.key_variable)

    @property
    def query(self) -> dict[str, str]:
        return self.entry.query if self.entry else {}

    @property
    def is_free(self) -> bool:
        return self.price is not None and self.price.is_free

    def price_at(self, tier: Tier | None) -> Price | None:
        """With no tier, it is the listed price."""
        return self.price and self.price.at(tier)

    def why_not_at(self, tier: Tier) -> str | None:
        """Say why its calls cannot be made at this tier, if they cannot."""
        if tier not in self.sender.tiers(self):
            return f"{self.url if self.base_url else self.provider} has no {tier} tier"
        # Only some models have flex. A price that says nothing of tiers leaves it to the provider to refuse.
        if tier == "flex" and self.price and self.price.tiers and tier not in self.price.tiers:
            return "the price list has no flex rate for that model"
        return None

    def worst_case(self, request_bytes: int, max_output_tokens: int, premiums: Premiums = NO_PREMIUMS) -> Nanos | None:
        """Give None if the model has no price. A call that asks for flex may yet be charged the listed one."""
        price = self.price_at("batch" if self.tier == "batch" else None)
        most_output = max_output_tokens + self.uncapped_tokens
        return min(price.worst_case(request_bytes, most_output, premiums), MAX_AMOUNT) if price else None

    @property
    def uncapped_tokens(self) -> int:
        """Allow for xAI's reasoning, which the output cap does not bound, whoever resells it."""
        address = self.entry.base_url if self.entry else self.base_url or ""
        is_xai = self.model.lower().rpartition("/")[2].startswith("grok-") or "//api.x.ai" in address
        return UNCAPPED_REASONING_TOKENS if is_xai else 0

    def missing_key(self) -> str | None:
        """Give the remedy if this route needs a key and there is none."""
        if self.entry:
            is_missing = self.key_variable and not self.key
            return f"{self.provider} needs a key. Set {self.key_variable}." if is_missing else None
        provider = PROVIDERS[self.provider]
        if provider.needs_key and provider.key_variable and not provider.key and self.url == provider.url:
            option = "--provider" if self.program else "--harness"
            otherwise = f", or choose another {option}" if provider.drives_agents else ""
            return f"{self.provider} needs a key. Set {provider.key_variable}{otherwise}."
        return None

    def require_key(self) -> None:
        if remedy := self.missing_key():
            where = "On a team, keys are read where the workers and the server run."
            raise ProviderFault("blocked", f"{remedy} {where}", code="key")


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


def provider_prefix(model: str) -> str | None:
    """Only a few providers are named before a slash. In openai/gpt-oss-20b, that is the model's maker."""
    prefix, slash, _ = model.partition("/")
    return prefix if slash and prefix in PROVIDERS and PROVIDERS[prefix].is_model_prefix else None
