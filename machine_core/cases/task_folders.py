"""This reads Harbor's task folders, which Terminal-Bench uses since its version 2."""

import math
import os
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import ByteSize, Field, ValidationError

from machine_core.cases.decoding import read_bytes, read_text
from machine_core.cases.nodes import CaseFileError, Node, quoted
from machine_core.records.base import Record
from machine_core.records.environment import DOWNLOADS, pack
from machine_core.records.errors import Caution, describe
from machine_core.records.text import plural, printable

_MARKS = ("task.toml", "task.yaml")
_USUAL_SECONDS = 600


class _Phase(Record):
    timeout_sec: float | None = None
    env: dict[str, str] = Field(default_factory=dict)
    environment: dict[str, Any] | None = None


class _Container(Record):
    docker_image: str | None = None
    workdir: str | None = None
    env: dict[str, str] = Field(default_factory=dict)
    build_timeout_sec: float = _USUAL_SECONDS
    memory_mb: int = 2048
    storage_mb: int = 10240
    memory: ByteSize | None = None  # as in "2G", before there was memory_mb
    storage: ByteSize | None = None
    gpus: int = 0
    os: str = "linux"
    skills_dir: str | None = None
    mcp_servers: list[dict[str, Any]] = Field(default_factory=list)


class _Step(Record):
    name: str = Field("", pattern=r"^(\w[\w. -]*)?$")
    min_reward: float | dict[str, float] = 0
    agent: _Phase = Field(default_factory=_Phase)
    verifier: _Phase = Field(default_factory=_Phase)


class _Task(Record):
    metadata: dict[str, Any] = Field(default_factory=dict)
    agent: _Phase = Field(default_factory=_Phase)
    verifier: _Phase = Field(default_factory=_Phase)
    environment: _Container = Field(default_factory=_Container)
    steps: list[_Step] = Field(default_factory=list)
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"


class _Refused(Exception):
    """The task needs something that we cannot give."""


def task_cases(folder: Path, notify: Callable[[str], None] | None) -> list[Node]:
    """Read one task, or all that lie under the folder. Those that we cannot run are named, and left out."""
    rows, refused, downloading = [], [], []
    for task in _tasks_under(folder):
        name = task.resolve().name if task == folder else task.relative_to(folder).as_posix()
        try:
            rows.append({"id": name, **_row(task.absolute())})
            scripts = (*task.glob("tests/test.sh"), *task.glob("steps/*/tests/test.sh"))
            texts = (read_bytes(script).decode(errors="replace") for script in scripts)  # a shell takes any bytes
            downloading += [name] * any(map(DOWNLOADS.search, texts))
        except _Refused as need:
            refused.append(f"\n  {name}: {need}")
    left_out = printable(f"{plural(len(refused), 'task')} cannot run here:{''.join(refused)}")
    if refused and not (rows and notify):
        raise CaseFileError(left_out)
    if not rows:
        raise CaseFileError("this folder holds no task.toml. Name a file of cases, or a folder of Harbor tasks.")
    if notify and refused:
        notify(Caution(f"{left_out}\nThe figures are of the other {len(rows):,}."))
    if notify and downloading:
        remedy = "Tests have no network, so install what they need in the Dockerfile."
        notify(Caution(f"tests/test.sh downloads in {quoted(*downloading)}. {remedy}"))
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
        task = _Task.model_validate(tomllib.loads(read_text(file)))
    except (tomllib.TOMLDecodeError, ValidationError) as error:
        raise CaseFileError(f"{file} is not valid ({describe(error)}). Correct it.") from None
    if needs := list(_needs(task, folder)):
        raise _Refused(f"it needs {', and '.join(needs)}")
    box, dockerfile = task.environment, folder / "environment/Dockerfile"
    steps = [(folder / "steps" / step.name, step) for step in task.steps] or [(folder, _Step())]
    needed = [] if box.docker_image else [dockerfile]
    for home, _ in steps:
        needed += [home / "instruction.md", (folder if (folder / "tests/test.sh").exists() else home) / "tests/test.sh"]
    if missing := [path for path in needed if not path.is_file()]:
        raise CaseFileError(f"the task {folder} has no {missing[0].relative_to(folder)}. Add it.")
    first, *later = (read_text(home / "instruction.md").strip() for home, _ in steps)
    opening, *later_steps = (_step(task, step, folder, home) for home, step in steps)
    agent_seconds = sum(step.agent.timeout_sec or task.agent.timeout_sec or math.inf for _, step in steps)
    test_seconds = max(step.verifier.timeout_sec or task.verifier.timeout_sec or _USUAL_SECONDS for _, step in steps)
    skills = f"\n\nYour skills are in {box.skills_dir}, each in a folder with a SKILL.md." if box.skills_dir else ""
    return {
        "input": first + skills,
        "follow_ups": later,
        "metadata": {key: value for key, value in task.metadata.items() if isinstance(value, str | int | float)},
        "environment": {
            **({"image": box.docker_image} if box.docker_image else {"dockerfile": str(dockerfile)}),
            "workdir": box.workdir,
            "variables": box.env,
            "entrypoint": True,
            "memory_mb": round(box.memory.to("MB")) if box.memory else box.memory_mb,
            "disk_mb": round(box.storage.to("MB")) if box.storage else box.storage_mb,
            "processes": 1024,
            "files": 200_000,
            "test_seconds": test_seconds,
            "build_seconds": box.build_timeout_sec,
        },
        "harbor": {
            **opening,
            "later_steps": later_steps,
            "is_scored_by_last": task.multi_step_reward_strategy == "final",
            "agent_seconds": agent_seconds if agent_seconds < math.inf else None,
        },
    }


def _step(task: _Task, step: _Step, folder: Path, home: Path) -> dict[str, Any]:
    tests = [pack(path) for path in dict.fromkeys([home / "tests", folder / "tests"]) if path.is_dir()]
    return {
        **dict(zip(("tests", "shared_tests"), tests, strict=False)),
        "solution": pack(home / "solution") if (home / "solution/solve.sh").is_file() else None,
        "workdir": pack(home / "workdir") if task.steps and (home / "workdir").is_dir() else None,
        "test_variables": task.verifier.env | step.verifier.env,
        "min_reward": step.min_reward,
    }


def _needs(task: _Task, folder: Path) -> Iterator[str]:
    box = task.environment
    services = [name for file in folder.glob("environment/*compose.y*ml") for name in _services(file)]
    if any("desktop" in str(name) for name in (*services, *(server.get("name") for server in box.mcp_servers))):
        yield "a desktop"
    if set(services) - {"main"} or task.verifier.environment:
        yield "several containers"
    elif services:
        yield "Docker Compose"
    if box.mcp_servers:
        yield "an MCP server"
    if box.gpus:
        yield "a GPU"
    if box.os.lower() != "linux":
        yield box.os
    if any(isinstance(step.min_reward, dict) for step in task.steps):
        yield "a min_reward for each of several rewards"
    variables = box.env | task.verifier.env | {k: v for step in task.steps for k, v in step.verifier.env.items()}
    if secrets := [name for name, value in variables.items() if "${" in value]:
        yield f"the host's {', '.join(secrets)}"


def _services(file: Path) -> list[str]:
    try:
        return list(yaml.safe_load(read_text(file))["services"])
    except (yaml.YAMLError, TypeError, KeyError):
        raise CaseFileError(f"{file} lists no services. Correct it, or remove it.") from None
