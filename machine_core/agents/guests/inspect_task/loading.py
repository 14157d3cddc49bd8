"""A task is loaded as `inspect eval` loads it. What cannot be run faithfully on a worker is refused here."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from importlib.metadata import packages_distributions, version
from inspect import unwrap
from pathlib import Path
from typing import Any

from inspect_ai._eval.loader import load_tasks
from inspect_ai._util.config import parse_cli_args
from inspect_ai._util.registry import registry_info, registry_lookup, registry_params, registry_unqualified_name
from inspect_ai.model import GenerateConfig
from inspect_ai.model._model import init_active_model, init_model_roles
from inspect_ai.scorer._scorer import scorer_metrics, unique_scorer_name

from . import Refusal
from .models import TaskModels

_SHARES = ("inspect_ai/f1", "inspect_ai/exact")  # They are averaged by `mean`, and yet run from 0 to 1.


class LoadedTask:
    def __init__(self, setup: dict[str, Any]) -> None:
        self.models = TaskModels(setup)
        init_active_model(self.models.own, GenerateConfig())
        init_model_roles(self.models.roles)
        self.file: str | None = setup["file"]
        self.task = _task(setup["task"], self.file, setup["args"])
        self.sandboxes = {one.type for one in (self.task.sandbox, *(row.sandbox for row in self.task.dataset)) if one}
        if what := next(_unfit(self.task, self.sandboxes), None):
            raise Refusal(f"The task {what}")
        self.packages = {"inspect-ai": version("inspect-ai")}
        # Paths under this folder differ from one process to the next, so samples are stored without it.
        self.root = Path(setup["folder"])
        self.names = unwrap(registry_lookup("task", self.task.registry_name)).__globals__
        if not self.file:
            module = sys.modules[self.names["__name__"].partition(".")[0]]
            self.root = Path(str(next(iter(getattr(module, "__path__", ())), module.__file__)))
            self.packages |= _versions_of(module.__name__, self.root)
        self.stated_names: list[str] = getattr(self.task, "_score_names", None) or []  # Version 0.3.298 has none.
        self.score_names = [*self.stated_names]
        for scorer in self.task.scorer[len(self.score_names) :]:
            self.score_names.append(unique_scorer_name(scorer, self.score_names))
        self.reducers = self.task.epochs_reducer

    def description(self) -> dict[str, Any]:
        return {
            "packages": self.packages,
            "scorers": dict(zip(self.score_names, map(_is_share, self.task.scorer), strict=True)),
            "epochs": self.task.epochs or 1,
            "fewest_epochs": max((registry_params(one).get("k", 1) for one in self.reducers or ()), default=1),
            "has_sandbox": bool(self.sandboxes),
            "is_shuffled": bool(self.task.dataset.shuffled),
            "time_limit": min(filter(None, (self.task.time_limit, self.task.working_limit)), default=0),
            "unmapped": sorted(name for name in self._named() if not self.models.is_known(name)),
        }

    def _named(self) -> set[str]:
        """List the models that the task has opened so far, or has given to a scorer."""
        given = (registry_params(scorer).get("model") for scorer in self.task.scorer)
        names = (name for one in given for name in (one if isinstance(one, list) else [one]) if isinstance(name, str))
        for_scorers = {name for name in names if "/" in name and self.models.is_provider(name.partition("/")[0])}
        replaced = [self.task.model, *(self.task.model_roles or {}).values()]
        # The job's own choices may take the place of these, so only a call can tell whether they are needed.
        return for_scorers if any(replaced) else for_scorers | self.models.named


def _versions_of(module: str, root: Path) -> dict[str, str]:
    if "site-packages" in root.parts:
        return {name: version(name) for name in packages_distributions().get(module, ())}
    code = b"".join(file.read_bytes() for file in sorted(root.rglob("*.py")) or [root])
    return {module: f"sha256:{hashlib.sha256(code).hexdigest()[:12]}"}  # A checkout changes without a new version.


def _task(name: str, file: str | None, given: dict[str, Any] | list[str]) -> Any:
    args = given if isinstance(given, dict) else parse_cli_args(given)
    if file:
        try:
            ast.parse(Path(file).read_bytes(), file)
        except (SyntaxError, ValueError) as error:  # Inspect would say only that the file holds no task.
            raise Refusal(f"It is not valid Python: {error}.") from None
    elif not registry_lookup("task", name):
        package = name.partition("/")[0]
        raise Refusal(f"{sys.executable} has no task {name}. Check its name, and that {package} is installed there.")
    tasks = load_tasks([name], args)
    if len(tasks) != 1:
        names = ", ".join(task.name for task in tasks) or "no function under @task"
        raise Refusal(f"{name} holds {names}. Name one task, as FILE@TASK.")
    if unknown := sorted(args.keys() - (known := registry_params(tasks[0])).keys()):
        takes = ", ".join(registry_info(tasks[0]).metadata.get("params", known)) or "none"
        raise Refusal(f"The task has no argument {unknown[0]}. It takes: {takes}.")
    return tasks[0]


def _unfit(task: Any, sandboxes: set[str]) -> Iterator[str]:
    if not task.scorer:
        yield "has no scorer, so nothing would be measured."
    if task.sample_source is not None:
        yield "makes its samples as it runs, so they cannot be shared among workers. Give it a fixed data set."
    if "local" in sandboxes:
        yield (
            'has sandbox="local", which would run a model\'s commands beside the keys of a worker. '
            'Give it sandbox="docker".'
        )
    if task.early_stopping:
        yield "has `early_stopping`, which needs all of its samples in one process. Take that out."
    if any(registry_unqualified_name(policy.approver) == "human" for policy in task.approval or ()):
        yield "has a person approve its tool calls, and nobody watches a worker. Give it another approver."
    if task.config.batch:
        yield "asks for a provider's batches, which the gateway does not serve. Take `batch` out of its config."
    if task.cost_limit is not None:
        yield "has a `cost_limit`, for which Inspect would need prices of its own. Take it out, and use --budget."


def _is_share(scorer: Any) -> bool:
    """A scorer that is summed up by Inspect's plain `accuracy` declares that 0 is wrong and 1 is right."""
    metrics = scorer_metrics(scorer)
    if isinstance(metrics, dict) or any(isinstance(metric, dict) for metric in metrics):
        return False
    plain = (registry_info(metric).name for metric in metrics if not registry_params(metric))
    return registry_info(scorer).name in _SHARES or "inspect_ai/accuracy" in plain
