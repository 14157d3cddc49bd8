"""A chat can take place in pi's own terminal UI."""

import math

from machine_api.sessions import slash
from machine_api.sessions.session import Progress, RunEvent, Session
from machine_core.agents.context import RunContext
from machine_core.agents.gateway.chat import ServedChat
from machine_core.agents.gateway.server import Gateway, GatewayRequest
from machine_core.agents.programs.process import ProgramEnded, ProgramProcess, started
from machine_core.agents.programs.shipped import pi_agent
from machine_core.agents.programs.steps import CHAT, MCP, ProgramSteps
from machine_core.agents.registry import require_builtin_loop
from machine_core.models.prompt import Delta
from machine_core.records.errors import MachineError
from machine_core.records.faults import PauseJob, StopReason
from machine_core.records.text import printable


def chat_in_pi(session: Session, *, grade: bool = False) -> None:
    """Talk until the person leaves pi. With `grade`, every exchange is graded."""
    require_builtin_loop(session.machine, "pi")
    launch = pi_agent(session.machine, "pi_chat.mjs", None, slash.SUMMARIES)
    try:
        with started(launch, Gateway()) as process:
            _PiChat(session, process, grade).serve()
    except (PauseJob, ProgramEnded) as error:
        raise MachineError(str(error)) from None


class _PiChat:
    def __init__(self, session: Session, process: ProgramProcess, grade: bool) -> None:
        self._session = session
        self._process = process
        self._grade = grade
        self._notes: list[str] = []  # shown when pi is next idle
        self._steps: ProgramSteps | None = None
        self._why_it_ended = ""
        session.confirm = lambda question: bool(self._steps and self._steps.confirm(question))

    def serve(self) -> None:
        try:
            while True:
                ask = self._process.next_ask(math.inf)
                try:
                    self._answer(ask)
                except MachineError as error:
                    ask.refuse(printable(str(error)))
        except ProgramEnded:
            if self._process.ending.result():
                raise

    def _answer(self, ask: GatewayRequest) -> None:
        session = self._session
        if ask.path == CHAT and ask.body["messages"][-1]["role"] == "user":
            self._exchange(ask)
        elif ask.path in (CHAT, MCP):  # pi would go on with a run that has ended
            ask.refuse(self._why_it_ended)
        else:
            if ask.path == "/new":
                session.history, session.last = [], None
            elif ask.path == "/command":
                self._notes.append(slash.execute(session, ask.body["name"], ask.body["text"].strip()))
            status = printable(f"{slash.title(session)} · {slash.spend(session)}")
            ask.answer({"text": "\n".join(self._notes), "status": status})
            self._notes.clear()

    def _exchange(self, chat: GatewayRequest) -> None:
        def agent(context: RunContext) -> StopReason:
            self._steps = ProgramSteps(self._process, context)
            self._steps.chat = chat
            return self._steps.run()

        session, self._steps = self._session, None
        try:
            ending = session.say(
                ServedChat().read(chat.body).messages[-1].text, self._show, agent=agent
            ).summary.stop_reason
            self._why_it_ended = f"Stopped early: {(ending or 'interrupted').replace('_', ' ')}."
            if ending in ("cut_off", "filtered"):
                self._notes.append(self._why_it_ended)
        except MachineError as error:
            ending, self._why_it_ended = None, printable(str(error))
        if self._steps:
            self._steps.refuse_the_rest(self._why_it_ended)
        else:
            chat.refuse(self._why_it_ended)
        if ending and self._grade:
            self._notes.append(self._score())

    def _score(self) -> str:
        try:
            return slash.execute(self._session, "score", "")
        except MachineError as error:
            return printable(str(error))

    def _show(self, event: RunEvent) -> None:
        if self._steps and isinstance(event, Progress):
            self._steps.tell(event.text)
        chat = self._steps and self._steps.chat
        if not (chat and isinstance(event, Delta)):
            return
        if chat.was_abandoned:
            self._session.stop()
        elif event.kind != "restart" or chat.has_begun:
            words = "\n\n[The reply begins again.]\n\n" if event.kind == "restart" else printable(event.text)
            delta = {"reasoning_content" if event.kind == "reasoning" else "content": words}
            chat.send_event({"choices": [{"index": 0, "delta": delta}]})
