"""A matrix runs the same cases on each combination of several models, agents and prompts."""

from collections.abc import Sequence
from itertools import product
from math import prod
from pathlib import Path

from pydantic import Field

from machine_api.client import Client
from machine_api.operations.suite import Experiment
from machine_api.service.forecasts import Forecast
from machine_api.service.records import Job
from machine_core.definition.loading import Loaded
from machine_core.definition.manifest import Manifest
from machine_core.jobs.matrix import MAX_CELLS, MatrixCell, MatrixSpec
from machine_core.jobs.rounds import race_caution
from machine_core.models.options import ModelOptions
from machine_core.records.errors import Caution, MachineError
from machine_core.records.text import excerpt


class RunMatrix(Experiment):
    """Repeat --model, --agent or --instructions, or repeat --map for the same name. Each combination is one cell, and
    all cells use the same cases and the same judge."""

    instructions: list[Path] = Field(
        [], description="Use this file instead of instructions.md. Repeat this option to compare prompts."
    )
    out: Path | None = Field(
        None, description="Write a report (.html or .md) or every run (.csv, .jsonl or .parquet) to this file."
    )
    race: bool = Field(
        False, description="Drop each cell as soon as it is clearly behind, and stop when only one is left."
    )

    @property
    def must_stay(self) -> str | None:
        return "--out needs the matrix's result" if self.out else None

    def perform(self, client: Client) -> Job | Forecast:
        first = next(iter(self.model), None)
        choices = [[f"{name}={model}" for model in models] for name, models in self.mapped_models.items()]
        axes: list[Sequence[object]] = [self.model, self.agent, self.instructions, *choices]
        if not 2 <= prod(len(axis) or 1 for axis in axes) <= MAX_CELLS:
            raise MachineError(
                f"A matrix needs two cells or more, up to {MAX_CELLS}. "
                "Repeat --model, --agent, --map or --instructions."
            )
        checks = self._stored_checks(client, is_of_several=True)
        agents: Sequence[str | None] = self.agent or [None]
        cases = self._cases_for_grader(client)
        machines = [self._load(client, self.name, first, agent, cases) for agent in agents]
        base = self.suite(client, machines[0], self.trials, needs_scores=self.race, among=cases)
        variants = [
            (agent, instructions, machine)
            for agent, loaded in zip(_agent_names(self.agent) or agents, machines, strict=True)
            for instructions, machine in self._under_each_file(client, loaded)
        ]
        named = [client.model_options(ModelOptions(model=model)).model for model in self.model]
        cells = [
            MatrixCell(
                agent=agent,
                instructions=instructions,
                varied=[pair for pair, among in zip(pairs, choices, strict=True) if len(among) > 1],
                suite=base.model_copy(
                    update={"machine": machine, "model": model, "map": [*pairs], "rubric": base.machine}
                ),
            )
            for model in named or [None]
            for pairs in product(*choices)
            for agent, instructions, machine in variants
        ]
        if self.race and (caution := race_caution(len(cells), base.cases.size, base.planned)):
            client.notify(Caution(caution))
        # The first model is then the default judge of every cell.
        return self._start(client, MatrixSpec(machine=base.machine, cells=cells, checks=checks, race=self.race), first)

    def _under_each_file(self, client: Client, loaded: Loaded) -> list[tuple[str | None, Manifest]]:
        if not (files := self.instructions):
            return [(None, client.upload(loaded))]
        has_twins = len({file.name for file in files}) < len(files)
        names = [str(file) if has_twins else file.name for file in files]
        variants = (client.upload(self._instructed(client, loaded, file)) for file in files)
        return list(zip(names, variants, strict=True))


def _agent_names(commands: Sequence[str]) -> list[str]:
    """A long command is cut to fit a table, and so is told from the others by its place."""
    names = [excerpt(text, 48) for text in commands]
    return [f"{name} #{place}" if name.endswith("…") else name for place, name in enumerate(names, 1)]
