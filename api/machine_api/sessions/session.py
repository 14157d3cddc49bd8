"""A session is a talk with one machine, free of any user interface. Each exchange is a run."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from pydantic_core import PydanticSerializationError, to_jsonable_python

from machine_api.client import Client
from machine_api.options import JobOptions
from machine_api.service.records import Feedback, Mark, RunDetail
from machine_api.sessions.account import STOPPED, SessionAccount, SessionRecorder
from machine_api.sessions.files import FolderFiles, SandboxFiles
from machine_api.state import State
from machine_core.agents.builtin import unanswered_calls
from machine_core.agents.context import RunAgent
from machine_core.definition.loading import Loaded
from machine_core.definition.machine import Machine
from machine_core.models.options import ModelOptions
from machine_core.models.prompt import Delta
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.errors import MachineError, NotFound, TooLarge
from machine_core.records.faults import Interruption
from machine_core.records.limits import MAX_CASE_BYTES, MIB
from machine_core.records.messages import AssistantMessage, Message, SystemMessage, ToolResult, UserMessage
from machine_core.records.run import Run
from machine_core.records.text import excerpt, well_formed
from machine_core.run.execute import Workplace, execute_run
from machine_core.run.recording import Entry
from machine_core.sandbox.backend import sandbox_backend
from machine_core.sandbox.undo import UndoableSandbox, Undone


class Progress(Record):
    """A tool at work sends this line to the person alone."""

    text: str


RunEvent: TypeAlias = Delta | AssistantMessage | ToolResult | Progress
OnEvent: TypeAlias = Callable[[RunEvent], None]


class Session:
    """Tools work in `folder`, changing it in place, or else in a sandbox of its own that starts as `files`."""

    def __init__(
        self,
        client: Client,
        name: str,
        options: JobOptions,
        *,
        folder: Path | None = None,
        files: Mapping[str, str] | None = None,
        confirm: Callable[[str], bool] | None = None,
        version: int | str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        if folder and files:
            raise MachineError("Give either a folder to work in or files to start from, not both.")
        self.client = client
        self.confirm = confirm
        self._models = options.models
        self._metadata = _as_stored(dict(metadata or {}), "metadata")
        loaded = self._loaded = client.load(name, version)
        self.machine, self.manifest = loaded.machine, loaded.manifest
        self.account = SessionAccount(client, [loaded], options)
        self.history: list[Message] = []
        self.last: RunDetail | None = None
        self._exchange: _Exchange | None = None
        self._held = ExitStack()
        self._files: SandboxFiles | FolderFiles | None = None
        self._undoable: UndoableSandbox | None = None
        if folder and self.machine.uses_files:
            folder, sandbox = folder.resolve(), self._held.enter_context(sandbox_backend().open_folder(folder))
            self._undoable = self._held.enter_context(closing(UndoableSandbox(sandbox, folder, self._ask)))
            self._files = FolderFiles(self._undoable, folder)
        elif files or self.machine.uses_files:
            self._files = SandboxFiles(self._held.enter_context(sandbox_backend().open(files or {})), files or {})

    def close(self) -> None:
        self._held.close()

    def continue_last(self) -> None:
        """Take up this member's latest talk with this machine."""
        service, project = self.client.service, self.client.workspace.project
        found = service.runs.find(project, self.machine.name, member=service.team.me().name, exchanges=True)
        last = next((service.runs.get(run.id) for run in found.items if run.status != "running"), None)
        if last is None or last.run is None:
            raise NotFound(f"There is no earlier chat with {self.machine.name} to continue. Leave out --continue.")
        self.last, self.history = last, _history_after(last.run)
        with suppress(OSError):
            for line in self._undone_after(last).read_bytes().splitlines():
                self._tell_the_model(json.loads(line))

    def say(
        self, text: str, on_event: OnEvent = lambda event: None, *, expected: Any = None, agent: RunAgent | None = None
    ) -> RunDetail:
        """Make one exchange, on this thread. Its run is stored however it ends, and a fault is then raised.

        `agent` drives it in place of the route's own, and is shown this exchange alone.
        """
        text, expected = checked_input(text), _as_stored(expected, "expected")
        chat = [*self.history, UserMessage(text=text)]
        case = Case(id="input", input=text, input_messages=chat, expected=expected, metadata=self._metadata)
        exchange = self._exchange = _Exchange(self.account, self._models, self._ask, on_event)
        lend = self._files.lend if self._files else None
        place = Workplace(self.client.settings.run_timeout, person=exchange, lend_sandbox=lend, agent=agent)
        if self._undoable:
            self._undoable.begin_turn(excerpt(text, 60))
        try:
            with suppress(Interruption):
                execute_run(self._loaded, case, exchange, exchange, place)
        finally:
            if exchange.run.trajectory:
                self.history = _history_after(exchange.run)
            self.last = exchange.stored[0] if exchange.stored else self.last
        return exchange.stored[0]

    def stop(self) -> None:
        """End the exchange under way at its next word or step, from any thread. `say` then returns."""
        if self._exchange:
            self._exchange.stopped.set()

    def undo(self) -> Undone:
        """Put back what the latest exchange that changed any files did to them, and tell the model so."""
        if not self._undoable:
            raise MachineError("There is nothing to undo, since these tools do not work in a folder of yours.")
        undone = self._undoable.undo()
        self._tell_the_model(str(undone))
        if self.last:
            with suppress(OSError, MachineError):  # the files are back, which matters more
                State(self.client.workspace).made()
                with self._undone_after(self.last).open("a", encoding="utf-8") as file:
                    print(json.dumps(str(undone)), file=file)
        return undone

    def _undone_after(self, exchange: RunDetail) -> Path:
        """No stored run tells of an undo until the next exchange, so this file tells a chat that is taken up again."""
        return State(self.client.workspace).folder / f"undone-after-{exchange.summary.id}.jsonl"

    def _tell_the_model(self, undone: str) -> None:
        """The note gets an answer, because some servers refuse two user messages in a row."""
        note = UserMessage(text=f"[The person used /undo. {undone}]")
        self.history = [*self.history, note, AssistantMessage(text="Understood. Those changes are gone.")]

    def _ask(self, question: str) -> bool:
        """A callback that gives back the typed word "no" has not said yes."""
        return self.confirm is not None and self.confirm(question) is True

    def grade(self) -> RunDetail:
        """Grade the latest exchange, within the session's budget."""
        last = self._latest()
        if last.summary.stop_reason is None:
            raise MachineError("The last reply did not end, so there is nothing to grade.")
        self.last = self.account.grade(self.manifest, last.summary.id)
        return self.last

    def mark(self, mark: Mark) -> Feedback:
        return self.client.service.runs.add_feedback(self._latest().summary.id, mark)

    def _latest(self) -> RunDetail:
        if self.last is None:
            raise MachineError("There is no reply yet. Say something first.")
        return self.last


class _Exchange(SessionRecorder):
    """This records one exchange. To the tools, it is the `Person`."""

    def __init__(
        self, account: SessionAccount, models: ModelOptions, ask: Callable[[str], bool], on_event: OnEvent
    ) -> None:
        super().__init__(account, lambda speaker, event: self._show(event))
        self.client = account.client
        self.models = models
        self.run = Run(input="")
        self.stopped = threading.Event()
        self._ask = ask
        self._show_person = on_event
        self._words: list[str] = []  # These are of the reply that is arriving.

    @property
    def messages(self) -> Sequence[Message]:
        return self.run.messages

    def confirm(self, question: str) -> bool:
        return self._ask(question) and not self.stopped.is_set()

    def tell(self, text: str) -> None:
        self._show(Progress(text=text))

    @contextmanager
    def recording(self, new: Run) -> Iterator[Run]:
        new.case_id = None
        with super().recording(new) as self.run:
            yield self.run

    def add(self, run: Run, entry: Entry) -> None:
        self._words.clear()
        super().add(run, entry)

    def _show(self, event: RunEvent | Message) -> None:
        if isinstance(event, SystemMessage | UserMessage):
            return
        if not isinstance(event, Delta) or event.kind == "restart":
            self._words.clear()
        elif event.kind == "text":
            self._words.append(event.text)
        self._show_person(event)
        is_last = isinstance(event, AssistantMessage) and not event.tool_calls
        if self.stopped.is_set() and not is_last:
            raise Interruption

    def cut_short(self, run: Run, reason: str) -> None:
        """Keep what the person saw."""
        super().cut_short(run, reason)
        run.trajectory += _missing_results(run)
        if self._words:
            run.trajectory.append(AssistantMessage(text="".join(self._words)))


def _missing_results(run: Run) -> list[ToolResult]:
    """Servers refuse a later request that leaves a call unanswered."""
    text = f"Error: {STOPPED}"
    return [ToolResult(call_id=call.id, name=call.name, text=text, is_error=True) for call in unanswered_calls(run)]


def _history_after(run: Run) -> list[Message]:
    """A message that got no reply at all is forgotten, so that it can be said again."""
    return [*run.messages[1:], *_missing_results(run)] if run.replies else run.history


def _as_stored(value: Any, name: str) -> Any:
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError as error:
        raise MachineError(
            f"`{name}` is stored as JSON, which this {type(value).__name__} cannot be. {error}"
        ) from None


def checked_input(text: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise MachineError("The input is empty. Give some text.")
    if len(text) > MAX_CASE_BYTES:
        raise TooLarge(f"An input holds at most {MAX_CASE_BYTES // MIB} MiB. Put long text in a file.")
    return well_formed(text)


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
