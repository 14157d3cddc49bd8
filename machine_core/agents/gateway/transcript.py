"""An agent's calls each send its whole history again, and are made into one trajectory here.

The trajectory holds the input, the model's own replies, the results that the agent showed it, and the answer. What
else the agent sent is kept on each reply, so it cannot pass for the user's words before a judge.
"""

from collections import defaultdict, deque

from machine_core.agents.context import RunContext
from machine_core.agents.gateway.wire import ToldReply
from machine_core.models.prompt import Prompt
from machine_core.records.evidence import answered_calls
from machine_core.records.messages import AssistantMessage, Message, SentPrompt, ToolCall, ToolResult, UserMessage
from machine_core.records.steps import prompts_sent, shared_start

NOT_SHOWN = "(The agent did not show the model a result.)"


class Transcript:
    """Replies are known by their place in the trajectory, and calls by the id that the agent was told."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._trajectory = context.run.trajectory
        self._prompts = prompts_sent(self._trajectory)
        self._calls: dict[str, tuple[int, int]] = {}  # a reply's place, and the call's number there
        self._texts: dict[str, int] = {}
        self._results: dict[str, ToolResult] = {}
        self._unused: dict[str, deque[int]] = defaultdict(deque)
        self._latest: int | None = None
        self._since = context.toolbox.clock()  # when the agent last had something to work on
        for place in self._prompts:
            self._index(place)
            self.keep_for_later(place)
        for (place, number), result in answered_calls(self._trajectory).items():
            if place in self._prompts:
                self._results[self._call_id(place, number)] = result

    def stored(self, digest: str) -> int | None:
        """Find a reply to this very request that has been paid for, and that the agent has not had."""
        return unused.popleft() if (unused := self._unused[digest]) else None

    def keep_for_later(self, place: int) -> None:
        self._unused[self._sent(place).digest].append(place)

    def tell(self, place: int) -> ToldReply:
        """Tell it under ids of our own: models repeat theirs, which agents do not all survive."""
        reply, self._latest, self._since = self._reply(place), place, self._context.toolbox.clock()
        calls = [call.model_copy(update={"id": self._call_id(place, n)}) for n, call in enumerate(reply.tool_calls)]
        return ToldReply(self._id(place), reply.model_copy(update={"tool_calls": calls}))

    def hear(self, messages: list[Message]) -> list[Message]:
        """Record the results that are new, and put back our own replies, which hold what a provider wants again."""
        if self._latest is not None:
            self._hear_results_in_prose(self._latest, messages)
        return [self._as_ours(message) for message in messages]

    def add(self, prompt: Prompt, digest: str, reply: AssistantMessage) -> int:
        place, messages = len(self._trajectory), prompt.messages
        places = {id(message): at for at, message in enumerate(self._trajectory)}
        quoted = (at for message in reversed(messages) if (at := places.get(id(message))) in self._prompts)
        follows = next(quoted, self._latest)
        before, offered = ([], []) if follows is None else self._prompts[follows]
        before = before if follows is None else [*before, self._reply(follows)]
        kept, tools = shared_start(messages, before), [tool.model_dump() for tool in prompt.tools]
        sent = SentPrompt(
            digest=digest,
            follows=0 if follows is None else place - follows,
            kept=kept,
            added=[place - places[id(one)] if id(one) in places else one for one in messages[kept:]],
            tools=None if tools == offered else tools,
        )
        self._prompts[place] = [*before[:kept], *messages[kept:]], offered if tools == offered else tools
        self._context.record(reply.model_copy(update={"sent": sent}))
        self._index(place)
        return place

    def close(self, *, has_answered: bool) -> None:
        """A call that ends the agent's work, such as `final_answer`, has no result that we could see."""
        for told, (place, _) in self._calls.items():
            if told not in self._results:
                is_error = not (has_answered and place == self._latest)
                self._record_result(told, ToolResult(call_id=told, name="", text=NOT_SHOWN, is_error=is_error))

    def _as_ours(self, message: Message) -> Message:
        if isinstance(message, ToolResult) and (told := message.call_id) in self._calls:
            known = self._results.get(told) or self._record_result(told, message)
            is_same = (known.text, known.content) == (message.text, message.content)
            return known if is_same else message.model_copy(update={"call_id": known.call_id, "name": known.name})
        if isinstance(message, AssistantMessage):
            return self._own_reply(message)
        return self._trajectory[1] if message == self._trajectory[1] else message

    def _own_reply(self, said: AssistantMessage) -> AssistantMessage:
        known = (self._calls[call.id][0] for call in said.tool_calls if call.id in self._calls)
        if (place := next(known, None) if said.tool_calls else self._texts.get(said.text)) is None:
            return said
        reply, calls = self._reply(place), [self._own_call(call) for call in said.tool_calls]
        if said.text.strip() == reply.text.strip() and calls == reply.tool_calls:
            return reply
        return reply.with_text(said.text).model_copy(update={"tool_calls": calls, "request": None, "sent": None})

    def _own_call(self, said: ToolCall) -> ToolCall:
        if said.id not in self._calls:
            return said
        own = self._call(said.id)
        is_same = (said.name, said.parsed_arguments or {}) == (own.name, own.parsed_arguments or {})
        return own if is_same else own.model_copy(update={"name": said.name, "arguments": said.arguments})

    def _hear_results_in_prose(self, place: int, messages: list[Message]) -> None:
        """Some agents, as smolagents does, write a reply's calls out as text, and their results as the user's words."""
        waiting = [told for told, (at, _) in self._calls.items() if at == place and told not in self._results]
        if not waiting or any(isinstance(message, ToolResult) for message in messages):
            return
        before = self._prompts[place][0]
        is_next_step = len(messages) > len(before) and shared_start(messages, before) >= min(2, len(before))
        if is_next_step and isinstance(last := messages[-1], UserMessage):
            for told in waiting:
                text = last.text if told == waiting[0] else "(See the result above.)"
                self._record_result(told, ToolResult(call_id=told, name="", text=text))

    def _record_result(self, told: str, result: ToolResult) -> ToolResult:
        call, (place, number) = self._call(told), self._calls[told]
        started, self._since = self._since, self._context.toolbox.clock()
        fields = {"call_id": call.id, "name": call.name, "answers": (len(self._trajectory) - place, number)}
        result = self._results[told] = result.model_copy(update=fields | {"started": started, "ended": self._since})
        self._context.record(result)
        return result

    def _index(self, place: int) -> None:
        reply = self._reply(place)
        self._calls |= {self._call_id(place, number): (place, number) for number in range(len(reply.tool_calls))}
        if not reply.tool_calls:
            self._texts[reply.text] = place

    def _reply(self, place: int) -> AssistantMessage:
        reply = self._trajectory[place]
        assert isinstance(reply, AssistantMessage)
        return reply

    def _call(self, told: str) -> ToolCall:
        place, number = self._calls[told]
        return self._reply(place).tool_calls[number]

    def _sent(self, place: int) -> SentPrompt:
        sent = self._reply(place).sent
        assert sent
        return sent

    def _id(self, place: int) -> str:
        """It is the same when a run is resumed, so that the agent repeats its requests exactly."""
        return f"{self._sent(place).digest[:12]}{place}"

    def _call_id(self, place: int, number: int) -> str:
        return f"call_{self._id(place)}_{number}"
