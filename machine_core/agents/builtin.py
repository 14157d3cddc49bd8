"""The built-in agent loop."""

from machine_core.agents.context import Agent, RunContext
from machine_core.agents.window import WithinWindow
from machine_core.definition.output import OutputSchema, fits, json_schema
from machine_core.models.prompt import Model, Prompt
from machine_core.records.faults import ProviderFault, StopReason
from machine_core.records.messages import AssistantMessage, ToolCall
from machine_core.records.run import Run

_STOPS: dict[str, StopReason] = {
    "length": "cut_off",
    "model_length": "cut_off",
    "content_filter": "filtered",
    "malformed_function_call": "malformed_call",
    "schema_enforcement_failed": "invalid_output",
}


class BuiltinLoop(Agent):
    is_harness = False

    def run(self, context: RunContext) -> StopReason:
        return run_agent(context)


def run_agent(context: RunContext) -> StopReason:
    machine, run, toolbox = context.machine, context.run, context.toolbox
    settings = Prompt(
        messages=[],
        tools=toolbox.schemas,
        max_output_tokens=machine.max_output_tokens,
        temperature=machine.temperature,
        output_schema=json_schema(machine.output_schema) if machine.output_schema else None,
        **machine.sampling,
    )
    model = WithinWindow(context.model, run) if machine.drop_old_results else context.model
    context.begin()
    while not (answer := final_reply(run)):
        for call in unanswered_calls(run):
            context.record(toolbox.call(call))
        if len(run.replies) >= machine.max_steps:
            return "step_limit"
        if context.is_past_deadline:
            return "deadline"
        if stop := record_reply(context, model, settings.model_copy(update={"messages": list(run.trajectory)})):
            return stop
    return stop_reason_of(answer, machine.output_schema)


def final_reply(run: Run) -> AssistantMessage | None:
    """A resumed run may hold its final reply already."""
    last = run.trajectory[-1]
    return last if isinstance(last, AssistantMessage) and not last.tool_calls else None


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
    if stop := _STOPS.get((last_reply.finish_reason or "").lower()):
        return stop
    return "invalid_output" if schema and not fits(schema, last_reply.text) else "finished"


def unanswered_calls(run: Run) -> list[ToolCall]:
    """Results follow their calls in order, so the count of results says how far we got."""
    for answered, message in enumerate(reversed(run.trajectory)):
        if isinstance(message, AssistantMessage):
            return message.tool_calls[answered:]
    return []
