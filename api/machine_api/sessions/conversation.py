"""One conversation between a machine and its counterpart, held here so that it can be shown as it is spoken."""

from collections.abc import Callable

from machine_api.client import Client
from machine_api.options import JobOptions
from machine_api.service.records import RunDetail
from machine_api.sessions.account import SessionAccount, SessionRecorder
from machine_core.definition.loading import Loaded
from machine_core.definition.machine import Machine
from machine_core.models.prompt import Delta
from machine_core.records.case import Case
from machine_core.records.errors import MachineError
from machine_core.records.messages import Message
from machine_core.run.execute import Workplace, execute_run


class Conversation:
    def __init__(self, client: Client, loaded: Loaded, options: JobOptions) -> None:
        if not loaded.machine.counterpart:
            raise MachineError(f'{loaded.machine.name} has no counterpart. Give it one: counterpart="NAME"')
        self.speakers = (loaded, client.workspace.load(loaded.machine.counterpart))
        self.account = SessionAccount(client, self.speakers, options)
        self.stored: list[RunDetail] = []

    def hold(self, case: Case, on_speech: Callable[[Machine, Delta | Message], None]) -> None:
        """Both sides' runs are stored however it ends, and a fault is then raised."""
        recorder = SessionRecorder(self.account, on_speech)
        self.stored = recorder.stored
        execute_run(self.speakers[0], case, recorder, recorder, Workplace(self.account.client.settings.run_timeout))

    def grade(self) -> None:
        """Grade each side by its own rubric."""
        for place, speaker in enumerate(self.speakers):
            self.stored[place] = self.account.grade(speaker.manifest, self.stored[place].summary.id)
