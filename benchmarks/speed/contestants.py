"""The same work, as each tool runs it."""

import json
import math
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import httpx

from benchmarks.speed.measuring import Cost, measure, total, with_servers
from tests.support.project import Project
from tests.support.servers import PostgreSQL, Redis
from tests.support.team import Team
from tests.support.waiting import accepts, free_port, until

HERE = Path(__file__).parent
MACHINE = Path(sys.executable).with_name("machine")
INCLUDES = '"includes": check("includes", lambda run: "42" in run.output)'
LOOK = '''
@tool
def look(page: int) -> str:
    """Read a page."""
    return f"Line of page {page:05}.\\n" * (STEP_BYTES // 20)
'''


@dataclass(frozen=True)
class Work:
    """A trial is one reply and a judge's verdict, or else so many tool steps and a reply."""

    cases: int
    trials: int
    in_flight: int = 256
    steps: int = 0
    step_bytes: int = 0

    @property
    def size(self) -> int:
        return self.cases * self.trials

    @property
    def calls(self) -> int:
        return self.size * (self.steps + 1 if self.steps else 2)


class Model:
    def __init__(self, latency: float, most_in_flight: float = math.inf) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}/v1"
        self._process = subprocess.Popen(
            [sys.executable, HERE / "model_server.py", *map(str, (port, latency, most_in_flight))]
        )
        self.refused = 0
        until(lambda: accepts(port))

    def calls(self) -> list[float]:
        """Say when each answered call began, since this was last asked. `refused` then counts the others."""
        stats = httpx.get(f"{self.url}/stats", trust_env=False, timeout=60).json()
        self.refused = stats["refused"]
        return list(stats["began"])

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


@dataclass(frozen=True)
class Bench:
    folder: Path
    peers: Path
    model: Model

    def checked(self, work: Work, cost: Cost) -> Cost:
        if (calls := len(self.model.calls())) != work.calls:
            raise SystemExit(f"{work.size} trials should make {work.calls} calls, and made {calls}.")
        return cost

    def inspect(self, work: Work) -> Cost:
        shutil.copy(HERE / "peers/inspect_task.py", self.folder)
        command = [self.peers / "inspect/bin/inspect", "eval", "inspect_task.py", "-T", f"cases={work.cases}"]
        command += ["-T", f"steps={work.steps}", "-T", f"step_bytes={work.step_bytes}"]
        command += ["--model", "openai-api/bench/bench", "--epochs", work.trials, "--display", "none"]
        command += ["--max-connections", work.in_flight]
        return self.checked(work, measure(command, self.folder, BENCH_BASE_URL=self.model.url, BENCH_API_KEY="none"))

    def pydantic_evals(self, work: Work) -> Cost:
        command = [self.peers / "pydantic-evals/bin/python", HERE / "peers/pydantic_evals_run.py", self.model.url]
        return self.checked(work, measure([*command, work.cases, work.trials, work.in_flight], self.folder))

    def project(self, work: Work) -> Project:
        """With a priced model and a budget, so that every call goes through the ledger."""
        project = Project(self.folder / "project", self.model.url)
        if work.steps:
            project.machine(
                evaluator=f"{{{INCLUDES}}}",
                code=LOOK.replace("STEP_BYTES", str(work.step_bytes)),
                settings=f"tools=[look], max_steps={work.steps + 1}",
                cases=[f"Take {work.steps} steps for question {number}." for number in range(work.cases)],
            )
        else:
            cases = [f"Question {number}?" for number in range(work.cases)]
            project.machine(evaluator=f'{{{INCLUDES}, "right": judge()}}', cases=cases)
        return project

    def suite(self, work: Work, *more: str, **variables: str) -> Cost:
        command = [MACHINE, "suite", "m", "--trials", work.trials, "--concurrency", work.in_flight, "--budget", 10_000]
        return measure([*command, *more], self.project(work).root, **variables)

    def new_store(self) -> Path:
        shutil.rmtree(store := self.folder / "project/.machine", ignore_errors=True)
        self.suite(Work(1, 1), "--harness", "echo")  # makes it, as a user's first command has
        return store

    def embedded(self, work: Work, *more: str) -> Cost:
        self.new_store()
        return self.checked(work, self.suite(work, *more))

    def with_defaults(self, work: Work, *more: str) -> Cost:
        """Run a machine that has no stored runs, at a small hosted model's prices."""
        self.new_store()
        project = self.project(work)
        project.edit("machine.toml", "input = 1\n", "input = 0.25\n")
        project.edit("machines/m/machine.py", f", max_steps={work.steps + 1}", "")
        return self.checked(work, measure([MACHINE, "suite", "m", *more], project.root))

    @contextmanager
    def team(self, workers: int, processes: int = 1) -> Iterator["TeamBench"]:
        with ExitStack() as stack:
            postgres, redis = (
                stack.enter_context(closing(PostgreSQL(on_disk=True))),
                stack.enter_context(closing(Redis())),
            )
            team = stack.enter_context(closing(Team(self.project(Work(1, 1)), postgres.new_database(), redis)))
            started = team.start_workers(workers, "--queues", "model,control", "--processes", processes)
            servers = {
                "PostgreSQL": [postgres.process.pid],
                "Redis": [redis.process.pid],
                "API and dispatcher": [team.api.pid],
                "workers": [worker.pid for worker in started],
            }
            yield TeamBench(self, team, servers)


@dataclass(frozen=True)
class TeamBench:
    bench: Bench
    team: Team
    servers: dict[str, list[int]]

    def suite(self, work: Work, *more: str) -> Cost:
        return with_servers(self._pids, lambda: self.bench.suite(work, *more, **self.team.project.env))

    def celery(self, work: Work) -> Cost:
        return self.bench.checked(work, self.suite(work))

    def inspect_task(self, work: Work) -> Cost:
        """Run the very file that `Bench.inspect` runs, in the same environment."""
        root = self.team.project.root
        shutil.copy(HERE / "peers/inspect_task.py", root)
        command = [MACHINE, "suite", "--inspect", "inspect_task.py", "--python", self.bench.peers / "inspect"]
        command += ["-T", f"cases={work.cases}", "-T", f"steps={work.steps}", "-T", f"step_bytes={work.step_bytes}"]
        command += ["--model", "m", "--trials", work.trials, "--concurrency", work.in_flight, "--budget", 10_000]
        cost = with_servers(
            self._pids, lambda: measure([*command, "--min-pass-rate", 1], root, **self.team.project.env)
        )
        until(lambda: total(self._pids, lambda one: "inspect_task" in one.cmdline()) == 0)  # They idle for a while.
        return self.bench.checked(work, cost)

    @property
    def _pids(self) -> list[int]:
        return [pid for own in self.servers.values() for pid in own]

    def live_requests(self, count: int) -> list[float]:
        """Send so many at once, and give the seconds that each took."""
        body = json.dumps({"project": "test", "machine": "m", "input": "Question?"})
        headers = {
            "Authorization": f"Bearer {self.team.project.env['MACHINE_TOKEN']}",
            "Content-Type": "application/json",
        }

        def seconds(_: int) -> float:
            began = time.monotonic()
            with closing(HTTPConnection(self.team.url.removeprefix("http://"))) as api:
                api.request("POST", "/v1/live-runs", body, headers)
                if (reply := api.getresponse()).status != 200:
                    raise SystemExit(f"A live request failed: {reply.read().decode()}")
            return time.monotonic() - began

        with ThreadPoolExecutor(count) as threads:
            return list(threads.map(seconds, range(count)))

    def store_bytes(self) -> int:
        return int(self.team.scalar("SELECT pg_database_size(current_database())"))
