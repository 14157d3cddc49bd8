"""One conversation between a machine and its counterpart, held here so that it can be shown as it is spoken."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from machine_api.client import Client
from machine_api.options import JobOptions
from machine_api.service.records import RunDetail
from machine_api.sessions.account import RelayedModel, SessionAccount
from machine_api.sessions.session import STOPPED
from machine_core.agents.context import RunContext
from machine_core.agents.conversation import Side, converse
from machine_core.agents.files import sandbox_for
from machine_core.agents.registry import agent_for
from machine_core.agents.toolbox import Toolbox
from machine_core.definition.loading import Loaded
from machine_core.models.prompt import Delta
from machine_core.records.case import Case
from machine_core.records.errors import MachineError, describe
from machine_core.records.faults import ProviderFault
from machine_core.records.messages import Message
from machine_core.records.run import Run
from machine_core.records.stopwatch import Stopwatch
from machine_core.sandbox.backend import sandbox_backend

# Is given the speaker too.
OnSpeech = Callable[[Loaded, Delta | Message], None]


class Conversation:
    def __init__(self, client: Client, loaded: Loaded, options: JobOptions) -> None:
        if not loaded.machine.counterpart:
            raise MachineError(f'{loaded.machine.name} has no counterpart. Give it one: counterpart="NAME"')
        self.speakers = (loaded, client.workspace.load(loaded.machine.counterpart))
        self.account = SessionAccount(client, self.speakers, options)
        self.stored: list[RunDetail] = []

    def hold(self, case: Case, on_speech: OnSpeech) -> None:
        """Both sides' runs are stored however it ends, and a fault is then raised."""
        run, other = (self.account.new_run(speaker.manifest, case.input) for speaker in self.speakers)
        run.expected, run.files, run.counterpart = case.expected, case.files, other
        for own in run.sides:
            own.case_id, own.metadata = case.id, case.metadata
        side = partial(self._side, Stopwatch(), on_speech)
        try:
            with side(self.speakers[0], run) as main, side(self.speakers[1], other) as counterpart:
                run.stop_reason = converse(main, counterpart)
        except ProviderFault as fault:
            run.error = other.error = str(fault)
            raise MachineError(run.error) from None
        except BaseException as error:
            run.error = other.error = STOPPED if isinstance(error, KeyboardInterrupt) else describe(error)
            raise
        finally:
            self.stored = [self.account.store(own) for own in run.sides]

    @contextmanager
    def _side(self, clock: Stopwatch, on_speech: OnSpeech, speaker: Loaded, run: Run) -> Iterator[Side]:
        machine, hear = speaker.machine, partial(on_speech, speaker)
        agent = agent_for(self.account.route(speaker.manifest))
        model = RelayedModel(self.account, speaker.manifest, run, clock, hear)
        deadline = self.account.client.settings.run_timeout
        with sandbox_for(machine, run, sandbox_backend().open) as sandbox:
            yield Side(agent, RunContext(machine, run, model, Toolbox(machine.tools, clock, sandbox), hear, deadline))

    def grade(self) -> None:
        """Each side by its own rubric."""
        for place, speaker in enumerate(self.speakers):
            self.stored[place] = self.account.grade(speaker.manifest, self.stored[place].summary.id)
