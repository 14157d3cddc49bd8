"""A machine and its counterpart, talking in turns. Each side has a run, in which the other is the user."""

from dataclasses import dataclass, replace

from machine_core.agents.context import RunAgent, RunContext
from machine_core.definition.machine import Machine
from machine_core.models.history import WithHistory
from machine_core.records.faults import ProviderFault, StopReason
from machine_core.records.messages import AssistantMessage, SystemMessage, UserMessage
from machine_core.records.run import Run

END = "[END]"
BRIEFING = f"""\
Your brief, which the other side cannot see:
{{brief}}

You speak first. Write only what you say to them. When the conversation is over, finish your message with {END}"""


@dataclass(frozen=True)
class Side:
    agent: RunAgent
    context: RunContext

    @property
    def machine(self) -> Machine:
        return self.context.machine

    @property
    def run(self) -> Run:
        return self.context.run

    @property
    def heard(self) -> int:
        return sum(isinstance(message, UserMessage) for message in self.run.trajectory)

    @property
    def turn_start(self) -> int:
        return max(place for place, message in enumerate(self.run.trajectory) if isinstance(message, UserMessage))

    def take_turn(self, purpose: str) -> StopReason:
        """Answer what it last heard. The agent is shown that turn alone, so `max_steps` counts afresh."""
        whole, start = self.run.trajectory, self.turn_start
        alone = {"input": whole[start].text, "trajectory": [whole[0], *whole[start:]], "counterpart": None}
        turn = self.run.model_copy(update=alone | {"history": [*self.run.history, *whole[1:start]]})

        context = replace(
            self.context,
            run=turn,
            model=WithHistory(self.context.model, whole[1:start], purpose),
            on_message=self.context.record,
            deadline=self.context.deadline - (self.run.seconds - turn.seconds),
        )
        stop = self.agent(context)
        whole[0] = turn.trajectory[0]  # The instructions are blanked if they were never sent.
        return stop


def converse(main: Side, other: Side) -> StopReason:
    """Take the conversation from wherever it stands to its end. `main.run.input` is the counterpart's brief."""
    if not main.run.trajectory:
        briefing = BRIEFING.format(brief=main.run.input)
        main.run.trajectory.append(SystemMessage(text=main.machine.instructions))
        other.run.trajectory += [SystemMessage(text=other.machine.instructions), UserMessage(text=briefing)]
    stop = _talk(main, other)
    other.run.stop_reason = "turn_limit" if stop == "turn_limit" else "finished"
    return stop


def _talk(main: Side, other: Side) -> StopReason:
    while True:
        if main.heard < other.heard and not _counterpart_speaks(main, other):
            return "finished"
        if (stop := main.take_turn("agent")) != "finished":
            return stop
        other.run.trajectory.append(UserMessage(text=_words(main.run) or "(silence)"))
        if END in main.run.output:
            return "finished"
        if main.heard >= main.machine.max_turns:
            return "turn_limit"


def _counterpart_speaks(main: Side, other: Side) -> bool:
    """Return False if it has ended the conversation, which it cannot do before the machine has had a turn."""
    stop = other.take_turn("counterpart")
    words = _words(other.run)
    ended = END in other.run.output and main.heard > 0
    if stop not in ("finished", "cut_off") or not (words or ended):
        reason = "it said nothing" if stop == "finished" else stop
        fault = f"The counterpart {other.machine.name} could not take its turn ({reason})."
        _take_back_turn(other, fault)
        raise ProviderFault("rejected", fault)  # which is not the machine's doing, and so must not be its score
    if words:
        main.run.trajectory.append(UserMessage(text=words))
    return not ended


def _take_back_turn(side: Side, fault: str) -> None:
    """A resumed job will then try the turn afresh. What it cost stays on the record."""
    start = side.turn_start + 1
    for message in side.run.trajectory[start:]:
        if isinstance(message, AssistantMessage) and message.request:
            side.run.note_request(message.request.model_copy(update={"error": fault}))
    del side.run.trajectory[start:]


def _words(run: Run) -> str:
    return run.output.partition(END)[0].strip()
