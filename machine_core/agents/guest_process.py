"""A guest is our code in an agent's own interpreter. It runs among the machine's files, and posts reports."""

import json
import shutil
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from machine_core.agents import surroundings
from machine_core.agents.driver import Driver, ProcessDriver
from machine_core.agents.gateway.server import Gateway, GatewayRequest
from machine_core.definition.agent_code import interpreter
from machine_core.definition.machine import Machine
from machine_core.records.errors import SNAPSHOT_PACKAGE
from machine_core.records.faults import PauseJob, ProviderFault
from machine_core.records.text import excerpt
from machine_core.sandbox.scratch import scratch_folder

IDLE_SECONDS = 20.0

_START = str(Path(__file__).with_name("guests") / "start.py")


class ReportingDriver(Driver):
    """The agent is done once it has posted a report to its gateway, or has died."""

    _report: GatewayRequest | None = None

    @property
    def is_done(self) -> bool:
        return bool(self._report) or self.ending.done()

    @property
    def report(self) -> dict[str, Any]:
        """Give what it said once it was done. If it died first, give its `exit_code`."""
        return self._report.body if self._report else {"exit_code": self.ending.result()}

    def take_report(self) -> GatewayRequest:
        """The agent waits for the answer to this, and is then at work again."""
        report, self._report = self._report, None
        assert report
        return report

    def next_request(
        self, seconds: float, check_in: Callable[[], None] = lambda: None, has_news: Callable[[], bool] = lambda: False
    ) -> GatewayRequest | None:
        request = super().next_request(seconds, check_in, has_news)
        if request and request.path == "/report":
            self._report, request = request, None
        return request


class GuestProcess(ReportingDriver, ProcessDriver):
    """It has a gateway of its own, since a client made at import keeps the address and the token that it found."""

    def __init__(self, guest: str, machine: Machine, python: str | None, setup: Mapping[str, object]) -> None:
        self.machine, self.python = machine, python
        own = interpreter(python) if python else None
        if python and not own:
            raise PauseJob(f"There is no interpreter {python} where the workers run. Make it, or give --python PATH.")
        with ExitStack() as undo:
            self.folder = Path(mkdtemp(prefix=SNAPSHOT_PACKAGE, dir=scratch_folder()))
            undo.callback(shutil.rmtree, self.folder, ignore_errors=True)
            places, gateway = surroundings.lay_out(machine, self.folder), Gateway()
            usual = {
                "url": gateway.open_url,
                "folder": str(self.folder),
                "import_path": [*map(str, places)],
                "stand_ins": surroundings.stand_ins(machine, gateway),
                "providers": surroundings.provider_addresses(),
                "other_providers": surroundings.other_providers(),
            }
            command = [str(own or sys.executable), _START, guest]
            variables = surroundings.environment(machine, gateway, own)
            try:
                super().__init__(gateway, command, variables, json.dumps({**usual, **setup}), places[0])
            except OSError as error:
                raise PauseJob(f"The agent's interpreter {command[0]} does not start ({error.strerror}).") from None
            self._held.push(undo.pop_all())

    def crash(self, exit_code: int) -> str:
        """Describe how its process died. A kill from outside is no fault of the agent's, so the run is tried again."""
        if exit_code in (-signal.SIGKILL, -signal.SIGTERM):
            raise ProviderFault("transient", "The agent's process was killed, perhaps for want of memory.")
        return f"{self.output_tail()}\nIts process ended with exit code {exit_code}.".strip()


def require_own_gateway(report: Mapping[str, Any]) -> None:
    remedy = "Let its client take its address from OPENAI_BASE_URL or ANTHROPIC_BASE_URL, and map the model with --map."
    if reached := report.get("reached"):
        raise PauseJob(f"The agent tried to call {excerpt(', '.join(reached))} itself, outside the ledger. {remedy}")
    if "refused_key" in report:
        refusal = excerpt(report["refused_key"], 300)
        raise PauseJob(f"A service refused the agent's key ({refusal}). It is given no provider's key. {remedy}", "key")
