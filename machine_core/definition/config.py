"""A workspace keeps its settings in machine.toml."""

import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field, ValidationError

from machine_core.cases.decoding import read_text
from machine_core.models.options import ModelOptions
from machine_core.models.prices import Price
from machine_core.models.services import ProviderEntry, ProviderName
from machine_core.records.base import Record
from machine_core.records.errors import MachineError, describe
from machine_core.records.limits import MAX_CONCURRENCY, MAX_TRIALS_PER_CASE

CONFIG_FILE = "machine.toml"

ProjectName = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]{1,100}$")]


class Defaults(Record):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    harness: str | None = None
    provider: str | None = None
    base_url: str | None = None
    model: str | None = None
    effort: str | None = None
    judge_model: str | None = None
    judge_effort: str | None = None
    price_as: str | None = None
    budget: str = "1"
    concurrency: int | None = Field(None, ge=1, le=MAX_CONCURRENCY)
    trials: int = Field(3, ge=1, le=MAX_TRIALS_PER_CASE)
    early_stop: bool = False


class Config(Record):
    model_config = ConfigDict(extra="forbid")

    project: ProjectName | None = None
    defaults: Defaults = Field(default_factory=Defaults)
    prices: dict[str, Price] = Field(default_factory=dict)
    providers: dict[ProviderName, ProviderEntry] = Field(default_factory=dict)

    def model_options(self) -> ModelOptions:
        named = self.defaults.model_dump(exclude={"judge_model", "budget", "concurrency", "trials", "early_stop"})
        return ModelOptions(
            **named, default_judge_model=self.defaults.judge_model, prices=self.prices, providers=self.providers
        )


def read_config(path: Path) -> Config:
    if not path.is_file():
        return Config()
    try:
        config = Config.model_validate(tomllib.loads(read_text(path)))
        config.model_options()
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise MachineError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise MachineError(
            f"{path}: {describe(error)}. It takes `project`, a [defaults] table ({', '.join(Defaults.model_fields)}), "
            f"tables [providers.NAME] ({', '.join(ProviderEntry.model_fields)}), "
            'and tables [prices."MODEL"], with the name in quotes, holding input and output.'
        ) from None
    return config
