"""Answering a case whose input is more than one text: earlier messages, images, or turns that follow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from machine_core.agents.builtin import stop_reason_of
from machine_core.agents.conversation import Side
from machine_core.models.prompt import Model, Prompt
from machine_core.records.case import Case
from machine_core.records.faults import StopReason
from machine_core.records.messages import AssistantMessage, Message, SystemMessage, UserMessage
from machine_core.records.parts import Image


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
        system = SystemMessage(text=f"{system.text}\n\n{earlier.pop(0).text}")
    return [system, *earlier]


def answer_case(side: Side, case: Case) -> StopReason:
    """Take the run from wherever it stands to the reply to the case's last turn."""
    run = side.run
    if case.input_messages:
        if not run.trajectory:
            *run.history, asked = case.input_messages
            run.trajectory += [SystemMessage(text=side.machine.instructions), asked]
        side = Side(side.agent, replace(side.context, model=_WithOpening(side.context.model, case.input_messages)))
    if not case.follow_ups:
        return side.agent(side.context)
    side.context.begin()
    while (stop := side.take_turn("agent")) in ("finished", "cut_off") and side.heard <= len(case.follow_ups):
        run.trajectory.append(UserMessage(text=case.follow_ups[side.heard - 1]))
    return "cut_off" if stop == "finished" and "cut_off" in map(stop_reason_of, run.replies) else stop
