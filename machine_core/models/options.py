"""These options choose a job's models. `routing.py` reads them into routes."""

import re
from collections.abc import Mapping
from operator import not_
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, field_validator

from machine_core.models.prices import Price
from machine_core.models.registry import PROVIDERS
from machine_core.models.services import BaseUrl, ProviderEntry, ProviderName, model_name
from machine_core.records.base import Record
from machine_core.records.savings import Tier

_MAY_NAME_A_PROVIDER = re.compile(r"[\w-]+:")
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


def provider_prefix(model: str) -> str | None:
    """Only a few providers are named before a slash. In openai/gpt-oss-20b, that is the model's maker."""
    prefix, slash, _ = model.partition("/")
    return prefix if slash and prefix in PROVIDERS and PROVIDERS[prefix].is_model_prefix else None
