"""Inspect takes seconds to start, so one process runs all the samples of a job that a worker process has in flight."""

import json
import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from typing import Any

from pydantic import Field

from machine_core.agents.driver import LOOK_SECONDS
from machine_core.agents.gateway.server import Gateway, GatewayRequest
from machine_core.agents.guest_process import GuestProcess, ReportingDriver, require_own_gateway
from machine_core.agents.inspect_task.providers import inspect_model
from machine_core.definition.machine import Machine
from machine_core.models.route import Route
from machine_core.records.base import Record
from machine_core.records.errors import with_own_paths
from machine_core.records.faults import PauseJob, StopReason
from machine_core.records.inspect_sample import DEFAULT_JUDGE, GRADER, OWN_MODEL
from machine_core.records.text import excerpt

SECONDS_TO_LOAD = 3600.0  # A task may download its data first.

_SECONDS_TO_CLEAN_UP = 60.0
_STRAY_CALL = (
    "The task calls a model as it loads, or from a process or thread of its own, where no run could pay for that. "
    "Let it call get_model() in a solver, a tool or a scorer."
)


class TaskDescription(Record):
    packages: dict[str, str]
    scorers: dict[str, bool]
    epochs: int
    fewest_epochs: int = Field(description="Its reducers need so many.")
    is_shuffled: bool
    time_limit: float
    unmapped: list[str] = Field(description="Models that it names, as far as that shows before it runs.")
    has_sandbox: bool


class TaskProcess(GuestProcess):
    """It reports once it has loaded the task. The answer to that never ends, and has an order on each line."""

    def __init__(self, machine: Machine, python: str | None, routes: Mapping[str, Route], **setup: object) -> None:
        task = machine.inspect_task
        assert task
        models = {name: inspect_model(route) for name, route in routes.items()}
        setup |= {"task": task.task, "args": task.args, "file": task.file}
        setup |= {"models": models, "names": [OWN_MODEL, GRADER, DEFAULT_JUDGE]}
        self._orders: GatewayRequest | None = None
        self._refusal: str | None = None
        super().__init__("inspect_task", machine, python, setup)

    def load(self, check_in: Callable[[], None] = lambda: None) -> None:
        if self.next_request(SECONDS_TO_LOAD, check_in):
            raise self.cannot_run(_STRAY_CALL)
        if not self.is_done:
            raise self.cannot_run(f"Loading it took more than {SECONDS_TO_LOAD:g} s.")
        if "exit_code" in self.report:
            raise self.cannot_run(f"Exit code {self.report['exit_code']}: {self.output_tail()[-400:]}")
        self.require_sound(self.report)
        self.task = TaskDescription.model_validate(self.report)
        self._orders = self.take_report()

    def order(self, order: str, gateway: Gateway, **details: object) -> None:
        assert self._orders
        self._orders.send_events(json.dumps({"order": order, "gateway": gateway.open_url, **details}) + "\n")

    def check(self) -> None:
        """A call that belongs to no run, or the end of the evaluation, stops every run in the process."""
        for ask in self.gateway.take_requests():
            self._refusal = self._refusal or ask.body.get("refusal") if ask.path == "/report" else _STRAY_CALL
        if self._refusal:
            raise self.cannot_run(self._refusal)

    @property
    def is_usable(self) -> bool:
        return not (self._refusal or self.ending.done())

    def require_sound(self, report: Mapping[str, Any]) -> None:
        require_own_gateway(report)
        if "refusal" in report:
            raise self.cannot_run(report["refusal"])

    def cannot_run(self, cause: str) -> PauseJob:
        assert self.machine.inspect_task
        words = re.sub(r"\[/?(bold|blue|red)\]", "", cause.replace(f"{self.folder}/{self.machine.name}/", ""))
        return PauseJob(f"{self.machine.inspect_task.task} cannot run. {excerpt(with_own_paths(words), 900)}")

    def kill(self) -> None:
        self._child.kill()
        wait([self.ending])

    def close(self) -> None:
        if self._orders and self.task.has_sandbox:  # It removes its containers once its gateway has closed.
            self.gateway.close()
            wait([self.ending], _SECONDS_TO_CLEAN_UP)
        super().close()


class Errand(ReportingDriver):
    """One order has a gateway of its own, at which its calls and its reports arrive."""

    def __init__(self, process: TaskProcess, order: str, **details: object) -> None:
        super().__init__(Gateway(), process.ending)
        self._process = process
        process.order(order, self.gateway, **details)

    def wait_for_report(self, check_in: Callable[[], None], seconds: float) -> None:
        give_up_at = time.monotonic() + seconds
        while not self.is_done and time.monotonic() < give_up_at:
            self._process.check()
            if self.next_request(LOOK_SECONDS, check_in):
                raise self._process.cannot_run(_STRAY_CALL)

    def close(self) -> None:
        if self._report:
            self._report.answer({})
        else:
            self._process.order("stop", self.gateway)
        self.gateway.close()


class SampleErrand(Errand):
    """We keep its time, since Inspect would count the waits for our budget and our rate limits against the model."""

    def __init__(self, process: TaskProcess, sample: str, epoch: int, usual_seconds: float, most_steps: int) -> None:
        super().__init__(process, "run", sample=sample, epoch=epoch)
        self.seconds = process.task.time_limit or usual_seconds
        self._seconds_to_score = max(self.seconds, usual_seconds)
        self._most_steps = most_steps

    def wind_up(self, limit: StopReason) -> float:
        kind, most = ("time", self.seconds) if limit == "deadline" else ("turn", self._most_steps)
        self._process.order("score", self.gateway, type=kind, limit=most)
        return self._seconds_to_score
