"""A run may have many turns: with a counterpart, from a case's earlier and later messages, or as Harbor's steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from machine_core.agents.builtin import stop_reason_of
from machine_core.agents.context import RunAgent, RunContext
from machine_core.definition.machine import Machine
from machine_core.models.prompt import Model, Prompt
from machine_core.records.case import Case
from machine_core.records.faults import ProviderFault, StopReason
from machine_core.records.messages import AssistantMessage, Image, Message, SystemMessage, UserMessage
from machine_core.records.run import Run

END = "[END]"
BRIEFING = f"""\
Your brief, which the other side cannot see:
{{brief}}

You speak first. Write only what you say to them. When the conversation is over, finish your message with {END}"""


@dataclass(frozen=True)
class WithHistory:
    model: Model
    history: Sequence[Message]
    purpose: str = "agent"

    def complete(self, prompt: Prompt) -> AssistantMessage:
        messages = [*prompt.messages[:1], *(() if prompt.has_history else self.history), *prompt.messages[1:]]
        return self.model.complete(prompt.model_copy(update={"messages": messages, "purpose": self.purpose}))


@dataclass(frozen=True)
class Speaker:
    """Each side of a conversation has a run of its own, in which the other side is the user."""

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
            on_message=self._record,
            on_start_over=self._take_back,
            purpose=purpose,
            deadline=self.context.deadline - (self.run.seconds - turn.seconds),
        )
        stop = self.agent(context)
        whole[0] = turn.trajectory[0]  # The instructions are blanked if they were never sent.
        return stop

    def _record(self, message: Message) -> None:
        self.run.trajectory.append(message)
        self.context.on_message(message)

    def _take_back(self, steps: int) -> None:
        del self.run.trajectory[-steps:]
        self.context.on_start_over(steps)


def converse(main: Speaker, other: Speaker) -> StopReason:
    """Take the conversation from wherever it stands to its end. `main.run.input` is the counterpart's brief."""
    if not main.run.trajectory:
        briefing = BRIEFING.format(brief=main.run.input)
        main.run.trajectory.append(SystemMessage(text=main.machine.instructions))
        other.run.trajectory += [SystemMessage(text=other.machine.instructions), UserMessage(text=briefing)]
    stop = _talk(main, other)
    other.run.stop_reason = "turn_limit" if stop == "turn_limit" else "finished"
    return stop


def _talk(main: Speaker, other: Speaker) -> StopReason:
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


def _counterpart_speaks(main: Speaker, other: Speaker) -> bool:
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


def _take_back_turn(speaker: Speaker, fault: str) -> None:
    """A resumed job will then try the turn afresh. What it cost stays on the record."""
    start = speaker.turn_start + 1
    for message in speaker.run.trajectory[start:]:
        if isinstance(message, AssistantMessage) and message.request:
            speaker.run.note_request(message.request.model_copy(update={"error": fault}))
    del speaker.run.trajectory[start:]


def _words(run: Run) -> str:
    return run.output.partition(END)[0].strip()


@dataclass(frozen=True)
class _WithOpening:
    """This adds what the agent does not know of: the case's earlier messages and, for a loop, its images."""

    model: Model
    opening: Sequence[Message]

    def complete(self, prompt: Prompt) -> AssistantMessage:
        if prompt.has_history:
            return self.model.complete(prompt)
        (system, *rest), (*earlier, asked) = prompt.messages, self.opening
        first = next((place for place, message in enumerate(rest) if isinstance(message, UserMessage)), None)
        if asked.content and first is not None and not rest[first].content:
            images = [part for part in asked.content if isinstance(part, Image)]
            rest[first] = UserMessage(content=[*images, *rest[first].parts])
        return self.model.complete(prompt.model_copy(update={"messages": [*with_history(system, earlier), *rest]}))


def with_history(system: Message, history: Sequence[Message]) -> list[Message]:
    """A case's own system messages join the machine's, since many chat templates take only one."""
    earlier = list(history)
    while earlier and isinstance(earlier[0], SystemMessage):
        system = SystemMessage(text=f"{system.text}\n\n" * bool(system.text) + earlier.pop(0).text)
    return [system, *earlier] if system.text.strip() else earlier


def answer_case(speaker: Speaker, case: Case) -> StopReason:
    """Take the run from wherever it stands to the reply to the case's last turn."""
    run = speaker.run
    if case.input_messages:
        if not run.trajectory:
            *run.history, asked = case.input_messages
            run.trajectory += [SystemMessage(text=speaker.machine.instructions), asked]
        speaker = Speaker(
            speaker.agent, replace(speaker.context, model=_WithOpening(speaker.context.model, case.input_messages))
        )
    if not case.follow_ups:
        return speaker.agent(speaker.context)
    speaker.context.begin()
    while (stop := speaker.take_turn("agent")) in ("finished", "cut_off") and speaker.heard <= len(case.follow_ups):
        run.trajectory.append(UserMessage(text=case.follow_ups[speaker.heard - 1]))
    return "cut_off" if stop == "finished" and "cut_off" in map(stop_reason_of, run.replies) else stop


def work_through_steps(speaker: Speaker, case: Case, next_step: Callable[[], bool]) -> StopReason:
    """Go on from where the run stands. `next_step` tests a step, and says whether it has set another up."""
    speaker.context.begin()
    while (stop := speaker.take_turn("agent")) in ("finished", "cut_off", "step_limit"):
        if speaker.heard > len(case.follow_ups):
            break
        speaker.context.save_files()  # Tests take long, and a crash meanwhile must not lose the last reply.
        if not next_step():
            break
        speaker.run.trajectory.append(UserMessage(text=case.follow_ups[speaker.heard - 1]))
    return stop
