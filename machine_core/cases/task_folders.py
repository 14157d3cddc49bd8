"""This reads Harbor's task folders, which Terminal-Bench uses since its version 2."""

import math
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from itertools import dropwhile
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from machine_core.cases.decoding import read_bytes, read_text
from machine_core.cases.nodes import CaseFileError, Node
from machine_core.cases.task_toml import StepTable, TaskFile
from machine_core.models.registry import without_keys
from machine_core.records.errors import Caution, TooLarge, describe
from machine_core.records.packing import pack
from machine_core.records.text import plural, printable

_MARKS = ("task.toml", "task.yaml")
_CANARY = re.compile(r"\s*(<!--.*canary.*-->|#.*canary.*)\s*", re.IGNORECASE)
_USUAL_TEST_SECONDS = 600
_USUAL_COMMAND_SECONDS = 3600


class _Refused(Exception):
    """The task needs something that we cannot give."""


def task_cases(folder: Path, notify: Callable[[str], None] | None) -> list[Node]:
    """Read one task, or all that lie under the folder. Those that we cannot run are named, and left out."""
    rows, refused = [], []
    for task in _tasks_under(folder):
        name = task.resolve().name if task == folder else task.relative_to(folder).as_posix()
        try:
            rows.append({"id": name, **_row(task.absolute())})
        except (_Refused, TooLarge) as need:
            refused.append(f"\n  {name}: {need}")
    left_out = printable(f"{plural(len(refused), 'task')} cannot run here:{''.join(refused)}")
    if refused and not (rows and notify):
        raise CaseFileError(left_out)
    if not rows:
        raise CaseFileError("this folder holds no task.toml. Name a file of cases, or a folder of Harbor tasks.")
    if notify and refused:
        notify(Caution(f"{left_out}\nThe figures are of the other {len(rows):,}."))
    return [Node(row, 0) for row in rows]


def _tasks_under(folder: Path) -> Iterator[Path]:
    for path, subfolders, files in os.walk(folder):
        is_task = any(mark in files for mark in _MARKS)
        subfolders[:] = [] if is_task else sorted(name for name in subfolders if not name.startswith("."))
        if is_task:
            yield Path(path)


def _row(folder: Path) -> dict[str, Any]:
    if not (file := folder / "task.toml").exists():
        raise _Refused("it is in Terminal-Bench 1's format. Convert it with `harbor tasks migrate`")
    try:
        task = TaskFile.model_validate(tomllib.loads(read_text(file)))
    except (tomllib.TOMLDecodeError, ValidationError) as error:
        raise CaseFileError(f"{file} is not valid ({describe(error)}). Correct it.") from None
    if needs := list(_needs(task, folder)):
        raise _Refused(f"it needs {', and '.join(needs)}")
    box, context = task.environment, folder / "environment"
    steps = [(folder / "steps" / step.name, step) for step in task.steps] or [(folder, StepTable())]
    needed = [] if box.docker_image else [context / "Dockerfile"]
    for home, _ in steps:
        needed += [home / "instruction.md", (folder if (folder / "tests/test.sh").exists() else home) / "tests/test.sh"]
    if missing := [path for path in needed if not path.is_file()]:
        raise CaseFileError(f"the task {folder} has no {missing[0].relative_to(folder)}. Add it.")
    first, *later = (_instruction(home / "instruction.md") for home, _ in steps)
    harbor_steps = [_step(task, step, folder, home) for home, step in steps]
    agent_seconds = [step.agent.timeout_sec or task.agent.timeout_sec or math.inf for _, step in steps]
    has_loose_files = box.docker_image and any(context.glob("*")) and not (context / "Dockerfile").exists()
    base = {"dockerfile": "Dockerfile", "context": _packed(context)} if not box.docker_image else {}
    skills = f"\n\nYour skills are in {box.skills_dir}, each in a folder with a SKILL.md." if box.skills_dir else ""
    return {
        "input": first + skills,
        "follow_ups": later,
        "metadata": {key: value for key, value in task.metadata.items() if isinstance(value, str | int | float)},
        "environment": {
            **(base or {"image": box.docker_image}),
            "container": True,
            "network": box.has_network,
            "workdir": box.workdir,
            "task_variables": box.env,
            "entrypoint": True,
            "cpus": box.cpus,
            "memory_mb": box.memory or box.memory_mb,
            "disk_mb": box.storage or box.storage_mb,
            "processes": 1024,
            "files": 200_000,
            "test_seconds": max(step["test_seconds"] for step in harbor_steps),
            "command_seconds": max(agent_seconds) if math.inf not in agent_seconds else _USUAL_COMMAND_SECONDS,
            "build_seconds": box.build_timeout_sec,
        },
        "harbor": {
            **harbor_steps[0],
            "later_steps": harbor_steps[1:],
            "files": _packed(context) if has_loose_files else None,
            "start_check": box.healthcheck and box.healthcheck.model_dump(),
            "is_scored_by_last": task.multi_step_reward_strategy == "final",
            "agent_seconds": sum(agent_seconds) if math.inf not in agent_seconds else None,
        },
    }


def _instruction(file: Path) -> str:
    """Canary lines mark a benchmark's files for those who collect training data, and are no part of the request."""
    return "\n".join(dropwhile(_CANARY.fullmatch, read_text(file).split("\n"))).strip()


def _packed(folder: Path) -> str:
    """A task may turn on a file's mode, or on a .git or a .env of its own."""
    for file in filter(Path.is_file, folder.rglob(".env*")):
        if without_keys(text := read_bytes(file).decode(errors="replace")) != text:
            raise _Refused(f"{file} holds your key to a provider, which no task may have. Take it out")
    return pack(folder, exactly=True)


def _step(task: TaskFile, step: StepTable, folder: Path, home: Path) -> dict[str, Any]:
    tests = [_packed(path) for path in dict.fromkeys([home / "tests", folder / "tests"]) if path.is_dir()]
    solutions = [place / "solution" for place in (home, folder) if (place / "solution/solve.sh").is_file()]
    return {
        **dict(zip(("tests", "shared_tests"), tests, strict=False)),
        "solution": _packed(solutions[0]) if solutions else None,
        "workdir": _packed(home / "workdir") if task.steps and (home / "workdir").is_dir() else None,
        "agent": step.agent.over(task.agent, task.environment).model_dump(),
        "verifier": step.verifier.over(task.verifier, task.environment).model_dump(),
        "test_variables": task.verifier.env | step.verifier.env,
        "solution_variables": task.solution.env,
        "test_seconds": step.verifier.timeout_sec or task.verifier.timeout_sec or _USUAL_TEST_SECONDS,
        "step_check": step.healthcheck and step.healthcheck.model_dump(),
        "min_reward": step.min_reward,
    }


def _needs(task: TaskFile, folder: Path) -> Iterator[str]:
    box, verifiers = task.environment, [task.verifier, *(step.verifier for step in task.steps)]
    services = [name for file in folder.glob("environment/*compose.y*ml") for name in _services(file)]
    if any("desktop" in str(name) for name in (*services, *(server.get("name") for server in box.mcp_servers))):
        yield "a desktop"
    if services:
        yield "several containers" if set(services) - {"main"} else "Docker Compose"
    if any(one.environment is not None or one.environment_mode == "separate" for one in verifiers):
        yield "a separate image for its verifier"
    if any(one.collect for one in verifiers):
        yield "commands that collect artifacts"
    sections = (*verifiers, task.agent, *(step.agent for step in task.steps))
    if "allowlist" in (box.network_mode, *(section.network_mode for section in sections)):
        yield "a list of allowed hosts"
    if box.mcp_servers:
        yield "an MCP server"
    if box.gpus or box.tpu:
        yield "a GPU" if box.gpus else "a TPU"
    if box.os.lower() != "linux":
        yield box.os
    if any(isinstance(step.min_reward, dict) for step in task.steps):
        yield "a min_reward for each of several rewards"
    if any(folder.rglob(".harborignore")):
        yield "its .harborignore applied"


def _services(file: Path) -> list[str]:
    try:
        return list(yaml.safe_load(read_text(file))["services"])
    except (yaml.YAMLError, TypeError, KeyError):
        raise CaseFileError(f"{file} lists no services. Correct it, or remove it.") from None
