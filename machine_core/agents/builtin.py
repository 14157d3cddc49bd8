"""The built-in loop asks the model, and runs the tools that it calls, until it calls none."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from machine_core.agents.context import Agent, RunContext
from machine_core.definition.output import OutputSchema, fits, json_schema
from machine_core.models.prompt import Model, Prompt, ToolChoice, with_case_tools
from machine_core.records.faults import ProviderFault, StopReason
from machine_core.records.messages import AssistantMessage, Message, ToolCall, ToolResult
from machine_core.records.run import Run

DROPPED = "[This result was dropped to make room. Call the tool again if you need it.]"

_STOPS: dict[str, StopReason] = {
    "length": "cut_off",
    "model_length": "cut_off",
    "content_filter": "filtered",
    "malformed_function_call": "malformed_call",
    "function_call_filter": "malformed_call",
    "schema_enforcement_failed": "invalid_output",
}


@dataclass
class WithinWindow:
    """This drops old tool results from a prompt that does not fit the window. The run's record keeps them all.

    Only the server knows what fits. Half goes at once, so the prompt's start seldom changes, and stays cached.
    """

    model: Model
    run: Run
    kept_from: int = field(init=False)  # Results before this place are dropped.

    def __post_init__(self) -> None:
        self.kept_from = max((reply.dropped_before for reply in self.run.replies), default=0)

    def complete(self, prompt: Prompt) -> AssistantMessage:
        may_ask_again = True
        while True:
            messages = [
                _dropped(one) if at < self.kept_from and _size(one) else one for at, one in enumerate(prompt.messages)
            ]
            try:
                reply = self.model.complete(prompt.model_copy(update={"messages": messages}))
            except ProviderFault as fault:
                if fault.kind == "context_full" and self._drop_more(messages):
                    continue
                raise
            if not (may_ask_again and reply.request and _lacked_room(reply, prompt) and self._drop_more(messages)):
                return reply.model_copy(update={"dropped_before": self.kept_from})
            may_ask_again = False
            self.run.note_request(reply.request.model_copy(update={"error": "The window left no room for the reply."}))

    def _drop_more(self, messages: Sequence[Message]) -> bool:
        """Drop the older half, by size. What the model has not yet seen goes last."""
        sizes = [_size(one) for one in messages]
        seen = max((at for at, one in enumerate(messages) if isinstance(one, AssistantMessage)), default=0)
        sizes = sizes[:seen] if any(sizes[:seen]) else sizes
        left = total = sum(sizes)
        while left > total / 2:
            left -= sizes[self.kept_from]
            self.kept_from += 1
        return total > 0


def _size(message: Message) -> int:
    """Estimate what dropping it would save."""
    if not isinstance(message, ToolResult):
        return 0
    return max(0, len(message.text) - len(DROPPED)) + 4000 * len(message.content[1:])


def _dropped(message: Message) -> Message:
    return message.model_copy(update={"text": DROPPED, "content": []})


def _lacked_room(reply: AssistantMessage, prompt: Prompt) -> bool:
    """Say whether it was cut off well short of its own cap."""
    written = reply.request.usage.output if reply.request and reply.request.usage else 0
    return reply.finish_reason in ("length", "model_length") and 0 < written < prompt.max_output_tokens / 2


class BuiltinLoop(Agent):
    is_harness = False

    def run(self, context: RunContext) -> StopReason:
        return run_agent(context)


def run_agent(context: RunContext) -> StopReason:
    machine, run, toolbox = context.machine, context.run, context.toolbox
    own = {schema.name for schema in toolbox.schemas}
    settings = Prompt(
        messages=[],
        tools=with_case_tools(toolbox.schemas, run.tools),
        max_output_tokens=machine.max_output_tokens,
        temperature=machine.temperature,
        output_schema=json_schema(machine.output_schema) if machine.output_schema else None,
        **machine.sampling,
        **(_tool_settings(run.metadata) if run.tools else {}),
    )
    model = WithinWindow(context.model, run) if machine.drop_old_results else context.model
    context.begin()
    while not (answer := final_reply(run) or _final_calls(run, own)):
        for call in unanswered_calls(run):
            context.record(toolbox.call(call))
        if len(run.replies) >= machine.max_steps:
            return "step_limit"
        if context.is_past_deadline:
            return "deadline"
        if stop := record_reply(context, model, settings.model_copy(update={"messages": list(run.trajectory)})):
            return stop
    return stop_reason_of(answer, None if answer.tool_calls else machine.output_schema)


def final_reply(run: Run) -> AssistantMessage | None:
    """A resumed run may hold its final reply already."""
    last = run.trajectory[-1]
    return last if isinstance(last, AssistantMessage) and not last.tool_calls else None


def _final_calls(run: Run, own: Set[str]) -> AssistantMessage | None:
    """Where a case brings tools, a reply is the answer once it calls any that the machine cannot carry out."""
    last = run.trajectory[-1]
    if not (run.tools and isinstance(last, AssistantMessage)):
        return None
    return None if own >= {call.name for call in last.tool_calls} else last


def _tool_settings(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row in OpenAI's form may say how its tools are to be called."""
    settings: dict[str, Any] = {"parallel_tool_calls": row.get("parallel_tool_calls") is not False}
    match row.get("tool_choice"):
        case "none" | "required" as choice:
            settings["tool_choice"] = choice
        case {"function": {"name": str(name)}}:
            settings["tool_choice"] = ToolChoice(name=name)
    return settings


def record_reply(context: RunContext, model: Model, prompt: Prompt) -> StopReason | None:
    """Ask the model. Give the reason to stop if the agent's own fault kept it from replying."""
    try:
        reply = model.complete(prompt)
    except ProviderFault as fault:
        if fault.stop_reason:
            return fault.stop_reason
        raise
    context.record(reply)
    return None


def stop_reason_of(last_reply: AssistantMessage, schema: OutputSchema | None = None) -> StopReason:
    finish = (last_reply.finish_reason or "").lower().partition(":")[0]  # Gemini gives its cause after a colon.
    if stop := _STOPS.get(finish):
        return stop
    return "invalid_output" if schema and not fits(schema, last_reply.text) else "finished"


def unanswered_calls(run: Run) -> list[ToolCall]:
    """Results follow their calls in order, so the count of results says how far we got."""
    for answered, message in enumerate(reversed(run.trajectory)):
        if isinstance(message, AssistantMessage):
            return message.tool_calls[answered:]
    return []
