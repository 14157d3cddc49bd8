"""The worker's end of the pipe makes each call that the loop asks for, and keeps the record."""

from collections import defaultdict, deque

from machine_core.agents.builtin import stop_reason_of, unanswered_calls
from machine_core.agents.context import Agent, RunContext
from machine_core.agents.own_loop.process import (
    AskRequest,
    Finish,
    LoopMessage,
    LoopStopped,
    LoopToolCall,
    UseRequest,
    started,
    task_for,
)
from machine_core.definition.output import json_schema
from machine_core.models.prompt import Prompt, ToolSchema
from machine_core.records.faults import PauseJob, ProviderFault, StopReason
from machine_core.records.limits import MIB
from machine_core.records.messages import (
    AssistantMessage,
    LoopPrompt,
    Message,
    SystemMessage,
    ToolCall,
    ToolResult,
    UserMessage,
)
from machine_core.records.steps import shared_start

TOOL_CALLS_PER_STEP = 50
MOST_RECORDED_CHARACTERS = 64 * MIB

_NOT_RUN = "The loop did not pass this call on to a tool."


class OwnLoop(Agent):
    is_harness = False

    def run(self, context: RunContext) -> StopReason:
        """The loop always starts from the top. What a paused run has stored is handed to it again, at no cost."""
        context.begin()
        machine, run, steps = context.machine, context.run, _Steps(context)
        try:
            with started(machine) as loop:
                request = loop.answer(task_for(machine, run.input, seed=run.id))
                while isinstance(request, AskRequest | UseRequest):
                    answer = steps.ask(request) if isinstance(request, AskRequest) else steps.use(request.call)
                    request = loop.answer(answer and answer.model_dump())
        except LoopStopped as stopped:
            steps.speak(AssistantMessage(loop_fault=str(stopped)))
            return stopped.stop_reason
        assert isinstance(request, Finish)
        last = run.trajectory[-1]
        if isinstance(last, AssistantMessage) and not last.tool_calls and last.text == request.output:
            return stop_reason_of(last, machine.output_schema)
        steps.speak(output := AssistantMessage(text=request.output))
        return stop_reason_of(output, machine.output_schema)


class _Steps:
    """The trajectory holds what really happened: the input, each reply, each tool's own result, and the answer.

    The loop's prompts are kept on the replies. So it cannot show a judge a made-up user or tool.
    """

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._machine = context.machine
        self._run = run = context.run
        self._stored_replies: dict[str, deque[AssistantMessage]] = defaultdict(deque)
        self._stored_results: dict[tuple[str, str], deque[ToolResult]] = defaultdict(deque)
        for reply in run.replies:
            if reply.loop_prompt:
                self._stored_replies[reply.loop_prompt.digest].append(reply)
        calls = (call for reply in run.replies for call in reply.tool_calls)
        for call, result in zip(calls, run.tool_results, strict=False):
            if result.text != _NOT_RUN:
                self._stored_results[call.name, call.arguments].append(result)
        self._asked = sum(map(len, self._stored_replies.values()))
        self._used = sum(map(len, self._stored_results.values()))
        self._recorded = 0
        self._last_messages: list[LoopMessage] = []

    def ask(self, ask: AskRequest) -> LoopMessage | None:
        """Return None if the context is full."""
        stored = self._stored_replies[ask.digest]
        reply = stored.popleft() if stored else self._call_model(ask)
        if reply is None:
            return None
        said = _as_said(reply)
        self._last_messages = [*ask.messages, said]
        return said

    def use(self, call: LoopToolCall) -> LoopMessage:
        stored = self._stored_results[call.name, call.arguments]
        result = stored.popleft() if stored else self._call_tool(ToolCall(**dict(call)))
        return LoopMessage(role="tool", text=result.text, call_id=call.id, is_error=result.is_error)

    def speak(self, message: AssistantMessage) -> None:
        """Results follow their calls in order, so a call that the loop passed over must be answered first."""
        at = max((result.ended for result in self._run.tool_results), default=0)
        for call in unanswered_calls(self._run):
            self._context.record(
                ToolResult(call_id=call.id, name=call.name, text=_NOT_RUN, is_error=True, started=at, ended=at)
            )
        self._context.record(message)

    def _call_model(self, ask: AskRequest) -> AssistantMessage | None:
        if self._asked >= self._machine.max_steps:
            raise LoopStopped("step_limit", f"The loop asked the model more than {self._machine.max_steps} times.")
        sent = self._prompt_delta(ask)
        self._admit(len(sent.model_dump_json()))
        self._asked += 1
        try:
            reply = self._context.model.complete(self._prompt(ask))
        except ProviderFault as fault:
            if fault.kind == "context_full" or (fault.is_overflow and self._has_grown(ask)):
                return None
            if fault.stop_reason:
                raise LoopStopped(fault.stop_reason, str(fault)) from None
            raise
        except PauseJob as pause:
            # A temperature that one loop chose must not end a search whose other candidates do without it.
            if pause.code == "refused_setting" and ask.temperature not in (None, self._machine.temperature):
                raise ProviderFault("rejected", str(pause)) from None
            raise
        reply = reply.model_copy(update={"loop_prompt": sent})
        self.speak(reply)
        return reply

    def _has_grown(self, ask: AskRequest) -> bool:
        """A loop may put a long history, or its own padding, in a prompt that holds no reply."""
        given = len(self._machine.instructions) + len(self._run.input)
        return bool(self._run.replies) or sum(len(said.text) for said in ask.messages) > 2 * given

    def _call_tool(self, call: ToolCall) -> ToolResult:
        if self._used >= (most := TOOL_CALLS_PER_STEP * self._machine.max_steps):
            raise LoopStopped("step_limit", f"The loop called tools more than {most:,} times.")
        self._admit(len(call.id) + len(call.name) + len(call.arguments))
        self._used += 1
        if unanswered_calls(self._run)[:1] != [call]:
            self.speak(AssistantMessage(tool_calls=[call]))
        result = self._context.toolbox.call(call)
        self._recorded += len(result.text)
        return self._context.record(result)

    def _admit(self, characters: int) -> None:
        self._recorded += characters
        if self._recorded > MOST_RECORDED_CHARACTERS:
            raise LoopStopped("loop_failed", "The loop's prompts and tool calls grew too large to record.")
        if self._context.is_past_deadline:
            raise LoopStopped("deadline", f"The model and the tools took more than {self._context.deadline:g} s.")

    def _prompt_delta(self, ask: AskRequest) -> LoopPrompt:
        kept = shared_start(ask.messages, self._last_messages)
        return LoopPrompt(digest=ask.digest, kept=kept, added=[(said.role, said.text) for said in ask.messages[kept:]])

    def _prompt(self, ask: AskRequest) -> Prompt:
        machine = self._machine
        # The loop is not shown what a provider wants back, so a reply that it repeats is sent as it came.
        originals = {_identity(reply.tool_calls): reply for reply in self._run.replies if reply.tool_calls}
        messages: list[Message] = []
        if ask.messages[0].role != "system":
            messages.append(SystemMessage(text=machine.instructions))
        for said in ask.messages:
            if said.role == "assistant":
                calls = [ToolCall(**dict(call)) for call in said.tool_calls]
                reply = originals.get(_identity(calls)) or AssistantMessage(tool_calls=calls)
                messages.append(reply if reply.text == said.text else reply.with_text(said.text))
            elif said.role == "tool":
                messages.append(ToolResult(call_id=said.call_id, name="", text=said.text, is_error=said.is_error))
            else:
                messages.append(SystemMessage(text=said.text) if said.role == "system" else UserMessage(text=said.text))
        return Prompt(
            messages=messages,
            tools=[ToolSchema(**dict(tool)) for tool in ask.tools],
            max_output_tokens=min(ask.max_output_tokens or machine.max_output_tokens, machine.max_output_tokens),
            temperature=machine.temperature if ask.temperature is None else ask.temperature,
            output_schema=json_schema(machine.output_schema) if machine.output_schema and not ask.free_text else None,
            **machine.sampling,
        )


def _identity(calls: list[ToolCall]) -> tuple[tuple[str, str, str], ...]:
    return tuple((call.id, call.name, call.arguments) for call in calls)


def _as_said(reply: AssistantMessage) -> LoopMessage:
    calls = [LoopToolCall(id=call.id, name=call.name, arguments=call.arguments) for call in reply.tool_calls]
    return LoopMessage(role="assistant", text=reply.text, tool_calls=calls, cut_off=stop_reason_of(reply) == "cut_off")
