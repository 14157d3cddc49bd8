"""A workspace to write machines in, and the `machine` command run on it."""

import io
import json
import os
import shutil
import subprocess
import sys
import textwrap
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil

from machine_api import cli
from machine_api.client import Client
from machine_api.workspace.scaffold import shipped_machines
from machine_core.definition.workspace import Workspace
from machine_workers.settings import Settings

COMMAND = [sys.executable, "-P", "-m", "machine_api.cli"]

# With the model server's usual usage, a call costs $0.0002.
PRICES = '[prices."m"]\ninput = 1\noutput = 2\n'
CALL_COST = 200_000

MACHINE = """\
from machine_core import *
{code}
evaluator = {evaluator}
machine = define_machine(
    name={name!r}, intent="Test.", instructions=instructions_from(__file__), model=model_from(__file__, "m"),
    rubric={{name: Criterion(f"It is {{name}}.") for name in evaluator}}, evaluator=evaluator, {settings}
)
"""
ECHOES = '{"same": check("same", lambda run: run.output == run.input)}'
JUDGED = '{"same": check("same", lambda run: run.output == run.input), "good": judge()}'


def worker_pids(command):
    """Give the processes that a spawned command's supervisor has forked."""
    with suppress(psutil.NoSuchProcess):
        return {worker.pid for supervisor in psutil.Process(command.pid).children() for worker in supervisor.children()}
    return set()


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Project:
    def __init__(self, root: Path, model_url: str | None = None):
        self.root = root
        self.env = {"MACHINE_FIRST_BACKOFF": "0.01"}
        self.command = COMMAND
        self._processes = []
        defaults = f'[defaults]\nharness = "openai"\nbase_url = "{model_url}"\ntrials = 1\n' if model_url else ""
        self.write("machine.toml", f'project = "test"\n{defaults}{PRICES}')

    def write(self, path, content):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(content) if isinstance(content, str) else json.dumps(content))
        return path

    def read(self, path):
        return (self.root / path).read_text()

    def edit(self, path, old, new):
        assert old in self.read(path)
        self.write(path, self.read(path).replace(old, new))

    def machine(self, name="m", *, evaluator=ECHOES, code="", settings="", cases=4):
        source = MACHINE.format(name=name, evaluator=evaluator, code=textwrap.dedent(code), settings=settings)
        self.write(f"machines/{name}/machine.py", source)
        self.write(f"machines/{name}/instructions.md", "Repeat the input.")
        listed = [{"id": f"c{n}", "input": f"{name} {n}"} for n in range(cases)] if isinstance(cases, int) else cases
        self.write(f"machines/{name}/cases.json", listed)

    def ship(self, name, model=None):
        shutil.copytree(shipped_machines() / name, self.root / "machines" / name)
        if model:
            self.write(f"machines/{name}/model.json", {"model": model})

    def __call__(self, *arguments, **env):
        """Run a command in this process, which saves a second or two of imports."""
        arguments = [*map(str, arguments), f"--workspace={self.root}"]
        out, err = io.StringIO(), io.StringIO()
        with mock.patch.dict(os.environ, self.env | env), redirect_stdout(out), redirect_stderr(err):
            try:
                cli.build(arguments[0])(arguments, prog_name="machine")
            except SystemExit as end:
                return Result(end.code, out.getvalue(), err.getvalue())

    def json(self, *arguments, code=0, **env):
        result = self(*arguments, "--json", **env)
        assert result.code == code, result.err + result.out
        return result.json

    def newest_run(self, *machine):
        """As `machine show` gives it, with its scorecards and feedback."""
        return self.json("show", self.json("runs", *machine)[0]["id"])

    @contextmanager
    def client(self, **env):
        with mock.patch.dict(os.environ, self.env | env), closing(Client(Workspace(self.root), Settings())) as client:
            yield client

    def spawn(self, *arguments, prefix=(), **env):
        """Run a command as a process of its own. Its output goes to the files at `.out` and `.err`."""
        out, err = (self.root / f"{arguments[0]}-{len(self._processes)}.{stream}" for stream in ("out", "err"))
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(
                [*prefix, *self.command, *map(str, arguments)],
                cwd=self.root,
                env=os.environ | {"MACHINE_PROCESSES": ""} | self.env | env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        process.out, process.err = out, err
        self._processes.append(process)
        return process

    def close(self):
        for process in reversed(self._processes):
            if process.poll() is None:
                for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()
            if "PYTEST_CURRENT_TEST" in os.environ:  # shown if the test failed
                print(f"--- {process.err.name}\n{process.err.read_text()[-3000:]}")
