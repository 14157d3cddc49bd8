"""The built-in agent loop."""

from collections.abc import Callable

from machine_core.definition.machine import Machine
from machine_core.providers.model import Model, Prompt, ProviderFault
from machine_core.running.run import Run, StopReason
from machine_core.running.toolbox import Toolbox
from machine_core.running.trajectory import AssistantMessage, Message, SystemMessage, ToolCall, UserMessage

RUN_SECONDS = 1800.0

_STOPS: dict[str | None, StopReason] = {"length": "cut_off", "content_filter": "filtered"}


def run_agent(
    machine: Machine,
    run: Run,
    model: Model,
    toolbox: Toolbox,
    *,
    on_message: Callable[[Message], None] = lambda message: None,
    deadline: float = RUN_SECONDS,
) -> StopReason:
    """Take the run from wherever it stands to its end. `deadline` is in seconds of model and tool time."""

    def record(message: Message) -> None:
        run.trajectory.append(message)
        on_message(message)

    if not run.trajectory:
        run.trajectory += [SystemMessage(text=machine.instructions), UserMessage(text=run.input)]

    while True:
        for call in unanswered_calls(run):
            record(toolbox.call(call))
        if len(run.replies) >= machine.max_steps:
            return "step_limit"
        if run.model_seconds + run.tool_seconds >= deadline:
            return "deadline"

        prompt = Prompt(
            messages=run.trajectory,
            tools=toolbox.schemas,
            max_output_tokens=machine.max_output_tokens,
            temperature=machine.temperature,
        )
        try:
            reply = model.complete(prompt)
        except ProviderFault as fault:
            if fault.kind == "context_full":
                return "context_full"
            raise
        record(reply)
        if not reply.tool_calls:
            return stop_reason_of(reply)


def stop_reason_of(last_reply: AssistantMessage) -> StopReason:
    return _STOPS.get(last_reply.finish_reason, "finished")


def unanswered_calls(run: Run) -> list[ToolCall]:
    """Results follow their calls in order, so the count of results says how far we got."""
    for answered, message in enumerate(reversed(run.trajectory)):
        if isinstance(message, AssistantMessage):
            return message.tool_calls[answered:]
    return []
