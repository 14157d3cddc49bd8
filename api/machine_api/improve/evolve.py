"""Getting ready to search over a machine's loop, and writing its archive to a folder."""

import random
from pathlib import Path
from typing import Any

from machine_api.client import CaseChoice, Client
from machine_api.improve import gate
from machine_api.service import Service
from machine_api.service.records import every
from machine_core.improve.evolve.job import EvolveSpec
from machine_core.improve.evolve.steps import SearchSetup
from machine_core.records.errors import MachineError
from machine_core.records.paths import path_problem


def evolve_spec(
    client: Client,
    name: str,
    cases: Path | None = None,
    holdout: Path | None = None,
    *,
    sample: int | None = None,
    trials: int | None = None,
    min_z: float = 2.0,
    early_stop: bool | None = None,
    rollback_on_regression: bool = False,
    **search: Any,
) -> tuple[EvolveSpec, list[str]]:
    """The job, and what to say before it starts. `search` gives further fields of the job."""
    name = client.workspace.resolve(name)
    training = client.read_cases(name, CaseChoice(cases))
    if not (holdout or client.workspace.case_file(name, held_out=True)):
        raise MachineError(
            f"A search's winner is tested on held-out cases, and {name} has none. "
            f"Write machines/{name}/holdout.json, or give --holdout FILE."
        )
    setup = gate.prepare(client, name, CaseChoice(holdout), trials, min_z, early_stop=early_stop)
    usable, notices = setup.not_held_out(training), setup.notices
    if sample is not None and sample < len(usable):
        # The same for every search, so that their scores compare.
        usable = [usable[place] for place in sorted(random.Random(0).sample(range(len(usable)), sample))]
    search_setup = SearchSetup(
        machine=setup.current.manifest,
        cases=client.upload_cases(usable, graded_by=setup.current.machine),
        smoke_case=client.upload_cases(usable[:1]),
        held_out=setup.cases,
        trials=setup.trials,
        rollback_on_regression=rollback_on_regression,
    )
    return EvolveSpec(bench=search_setup, live=setup.live, live_trial=setup.live_trial, min_z=min_z, **search), notices


def write_archive(service: Service, project: str, machine: str, folder: Path, held_out: str | None = None) -> int:
    """Gives the number of files."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise MachineError(f"{folder} is in the way. Give a folder that is new or empty.")
    count = 0
    for file in every(lambda cursor: service.archive.files(project, machine, held_out, cursor)):
        if problem := path_problem(file.path):
            raise MachineError(f"The server sent a file that cannot be written: {problem}.")
        place = folder / file.path
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_text(file.text, encoding="utf-8", errors="replace")
        count += 1
    return count
