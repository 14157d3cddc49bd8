"""Run one task of inspect_evals under `inspect eval` and under `machine suite`, against the same stand-in."""

import json
import math
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.api.agents.inspect_tasks.differences import is_probe, is_token_count
from tests.api.agents.inspect_tasks.scripted_models import Repeats
from tests.support.all_formats import KEY, PRICES, bill, speaking
from tests.support.model_server import Reply

NOWHERE = "http://127.0.0.1:1"
_PATHS = {"chat": "/v1/chat/completions", "openai": "/v1/responses", "anthropic": "/v1/messages"}


@dataclass
class Task:
    name: str
    decide: Callable
    model: str = "chat:m"
    arguments: dict = field(default_factory=dict)  # Both sides get these with -T.
    roles: dict = field(default_factory=dict)
    limit: int | None = None
    trials: int | None = None
    counts_repeats: bool = False
    unscored: int = 0  # Inspect leaves these samples out of its metrics, and we also report them as errors.
    # A task may name its judge. `inspect eval` is given another through this argument, and we through this --map.
    judge: str | None = None
    judge_argument: str | None = None
    judge_mapped_as: str = "grader"

    @property
    def models(self):
        return {model.split(":")[1] for model in self._all}

    @property
    def paths(self):
        return {_PATHS[model.split(":")[0]] for model in self._all}

    @property
    def _all(self):
        return filter(None, [self.model, self.judge, *self.roles.values()])


@dataclass
class Outcome:
    metrics: dict
    requests: list
    scores: list = field(default_factory=list)  # Inspect's log gives these as a sample's id and its values.


def _inspects_name(model):
    provider, name = model.split(":")
    return f"openai-api/chat/{name}" if provider == "chat" else f"{provider}/{name}"


def _each(option, pairs):
    return [word for name, value in pairs.items() for word in (option, f"{name}={value}")]


class BothWays:
    def __init__(self, project, server, python, offline):
        self.project, self.server, self.python = project, server, python
        addresses = {"OPENAI": server.url, "CHAT": server.url, "ANTHROPIC": server.url.removesuffix("/v1")}
        for provider, url in addresses.items():
            project.env |= {f"{provider}_BASE_URL": url, f"{provider}_API_KEY": KEY}
        project.env |= offline
        chat = f'[providers.chat]\nbase_url = "{server.url}"\napi = "chat"\nkey_env = "CHAT_API_KEY"\n'
        # Away from OpenAI's own addresses, our `openai` speaks Chat unless it is told otherwise.
        openai = f'[providers.openai]\nbase_url = "{server.url}"\napi = "responses"\nkey_env = "OPENAI_API_KEY"\n'
        project.write("machine.toml", f'project = "test"\n{PRICES}{chat}{openai}')

    def serve(self, task):
        repeats = Repeats()

        def decide(asked):
            if is_probe(asked.body):
                return "hello, world"
            return task.decide(asked, repeats(asked)) if task.counts_repeats else task.decide(asked)

        speaking(self.server, decide)
        answer = self.server.script
        self.server.script = lambda request: Reply({"input_tokens": 2}) if is_token_count(request) else answer(request)
        self.server.requests, self.server.billed = [], []

    def under_inspect(self, task):
        self.serve(task)
        folder = self.project.root.with_name("inspect")
        folder.mkdir()
        judge = {task.judge_argument: _inspects_name(task.judge)} if task.judge else {}
        command = [self.python.with_name("inspect"), "eval", f"inspect_evals/{task.name}"]
        command += ["--model", _inspects_name(task.model), *_each("-T", task.arguments | judge)]
        command += _each("--model-role", {role: _inspects_name(model) for role, model in task.roles.items()})
        command += [f"--limit={task.limit}"] * bool(task.limit) + [f"--epochs={task.trials}"] * bool(task.trials)
        command += ["--log-format=json", "--log-dir=logs", "--display=plain", "--max-retries=0"]
        done = subprocess.run(command, cwd=folder, env=os.environ | self.project.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        (file,) = folder.glob("logs/*_*.json")
        log = json.loads(file.read_text())
        assert log["status"] == "success", log["error"]["traceback"]
        scores = [(one["id"], repr([score["value"] for score in one["scores"].values()])) for one in log["samples"]]
        return Outcome(_metrics_in(log), self.server.requests, scores)

    def suite_command(self, task):
        judge = {task.judge_mapped_as: task.judge} if task.judge else {}
        command = ["suite", "--inspect", f"inspect_evals/{task.name}", "--python", self.python, "--model", task.model]
        command += [*_each("-T", task.arguments), *_each("--map", task.roles | judge)]
        return command + [f"--limit={task.limit}"] * bool(task.limit) + [f"--trials={task.trials}"] * bool(task.trials)

    def run_suite(self, task, *options, **env):
        """Run the command as a process of its own, as a user does, and give that process once it has ended."""
        self.serve(task)
        process = self.project.spawn(*self.suite_command(task), "--json", *options, **env)
        process.wait()
        return process

    def under_machine(self, task):
        process = self.run_suite(task, "--budget=100")
        assert process.returncode == (3 if task.unscored else 0), process.err.read_text()
        report = json.loads(process.out.read_text())
        assert (report["status"], report["errors"]) == ("done", task.unscored)
        assert report["spent"] == sum(bill(self.server).values())
        return Outcome(report["metrics"], self.server.requests)


def _metrics_in(log):
    found = {}
    for score in log["results"]["scores"]:
        for name, metric in score["metrics"].items():
            key, value = "/".join(filter(None, [score["name"], score.get("reducer"), name])), metric["value"]
            assert key not in found
            found[key] = None if value is None or math.isnan(value) else value
    return found
