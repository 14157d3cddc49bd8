"""An agent's calls each send its whole history again, and are made into one trajectory here.

The trajectory holds the input, the model's own replies, the results that the agent showed it, and the answer. What
else the agent sent is kept on each reply, so it cannot pass for the user's words before a judge.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Hashable
from typing import TypeAlias

from machine_core.agents.context import RunContext
from machine_core.agents.gateway.call import AgentCall
from machine_core.agents.gateway.wire import ToldReply
from machine_core.records.messages import AssistantMessage, Message, SentPrompt, ToolCall, ToolResult, UserMessage
from machine_core.records.steps import shared_start

NOT_SHOWN = "(The agent did not show the model a result.)"

# Only Messages has a field for a tool's failure. In the other formats, frameworks say it in these words.
_FAILURE = re.compile(
    r"""\A\s*(
        An\ error\ occurred\ while\ (running|parsing)  # the OpenAI Agents SDK
      | (Call\ id:.*\s)?Error(:|\ executing\ tool|\ invoking\ tool)  # smolagents, LangChain, and most by hand
      | Traceback\ \(most\ recent\ call\ last\)
      | \{\s*"error"\s*:\s*(true|"[^"]|[{\[]\s*[^\s\]}])  # Pydantic AI
    ) | Fix\ the\ errors\ and\ try\ again\.\s*\Z  # its earlier releases
    """,
    re.VERBOSE,
)

_Call: TypeAlias = tuple[int, int]  # It gives a reply's place in the trajectory, and the call's number there.


class Transcript:
    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._trajectory = context.run.trajectory
        self._prompts: dict[int, tuple[list[Message], list[dict[str, object]]]] = {}
        self._told: dict[int, AssistantMessage] = {}  # each reply with the ids that the agent was told
        self._places = defaultdict[Hashable, list[int]](list)
        self._calls: dict[str, _Call] = {}  # the latest call with each of those ids
        self._results: dict[_Call, ToolResult] = {}
        self._latest: int | None = None
        self._since = context.toolbox.clock()  # when the agent last had something to work on

    def hear(self, messages: list[Message]) -> list[Message]:
        """Record the results that are new, and put back our own replies, which a translation needs whole."""
        if self._latest is not None:
            self._hear_results_in_prose(self._latest, messages)
        heard: list[Message] = []
        waiting = defaultdict[str, deque[_Call]](deque)
        for message in messages:
            if isinstance(message, AssistantMessage) and (place := self._place_of(message, heard)) is not None:
                waiting.clear()
                for number, call in enumerate(self._told[place].tool_calls):
                    waiting[call.id].append((place, number))
                message = self._own_reply(message, place)
            elif isinstance(message, ToolResult) and (told := message.call_id) in self._calls:
                message = self._own_result(message, waiting[told].popleft() if waiting[told] else self._calls[told])
            heard.append(self._trajectory[1] if message == self._trajectory[1] else message)
        return heard

    def add(self, call: AgentCall, reply: AssistantMessage) -> ToldReply:
        place, messages = len(self._trajectory), call.prompt.messages
        places = {id(message): at for at, message in enumerate(self._trajectory)}
        quoted = (at for message in reversed(messages) if (at := places.get(id(message))) in self._prompts)
        follows = next(quoted, self._latest)
        before, offered = ([], []) if follows is None else self._prompts[follows]
        before = before if follows is None else [*before, self._reply(follows)]
        kept, tools = shared_start(messages, before), [tool.model_dump() for tool in call.prompt.tools]
        sent = SentPrompt(
            digest=call.digest,
            is_mapped=call.is_mapped,
            follows=0 if follows is None else place - follows,
            kept=kept,
            added=[place - places[id(one)] if id(one) in places else one for one in messages[kept:]],
            tools=None if tools == offered else tools,
        )
        self._prompts[place] = [*before[:kept], *messages[kept:]], offered if tools == offered else tools
        self._context.record(reply.model_copy(update={"sent": sent}))
        self._latest, self._since = place, self._context.toolbox.clock()
        return self._tell(place, f"{call.digest[:12]}{place}")

    def _tell(self, place: int, id: str) -> ToldReply:
        """A translated reply's calls get ids of our own, since one format may refuse another's."""
        told = self._reply(place)
        if not told.body:
            calls = [call.model_copy(update={"id": f"call_{id}_{n}"}) for n, call in enumerate(told.tool_calls)]
            told = told.model_copy(update={"tool_calls": calls})
        self._told[place] = told
        self._calls |= {call.id: (place, number) for number, call in enumerate(told.tool_calls)}
        for key in _keys(told, len(self._prompts[place][0])):
            self._places[key].append(place)
        return ToldReply(id, told)

    def close(self, *, has_answered: bool, raised: ToolResult | None = None) -> None:
        """A call that ends the agent's work, such as `final_answer`, has no result that we could see."""
        for place in self._told:
            for call in self._unanswered(place):
                is_error = not (has_answered and place == self._latest)
                unseen = ToolResult(call_id="", name="", text=NOT_SHOWN, is_error=is_error)
                self._record_result(call, raised if raised and raised.name == self._call(call).name else unseen)

    def _place_of(self, said: AssistantMessage, before: list[Message]) -> int | None:
        """Models repeat their ids, so a reply is known first by all that it says and by what came before it."""
        places = next(filter(None, map(self._places.get, _keys(said, len(before)))), [])
        if len(places) > 1:
            places = [place for place in places if self._prompts[place][0] == before] or places
        return places[-1] if places else None

    def _own_reply(self, said: AssistantMessage, place: int) -> AssistantMessage:
        reply = self._reply(place)
        if said.text.strip() == reply.text.strip() and _calls_key(said) == _calls_key(self._told[place]):
            return reply
        calls = [self._own_call(call) for call in said.tool_calls]
        return reply.with_text(said.text).model_copy(
            update={"tool_calls": calls, "request": None, "sent": None, "body": None}
        )

    def _own_call(self, said: ToolCall) -> ToolCall:
        if said.id not in self._calls:
            return said
        return self._call(self._calls[said.id]).model_copy(update={"name": said.name, "arguments": said.arguments})

    def _own_result(self, said: ToolResult, call: _Call) -> ToolResult:
        known = self._results.get(call) or self._record_result(call, said)
        is_same = (known.text, known.content) == (said.text, said.content)
        return known if is_same else said.model_copy(update={"call_id": known.call_id, "name": known.name})

    def _hear_results_in_prose(self, place: int, messages: list[Message]) -> None:
        """Some agents, as smolagents does, write a reply's calls out as text, and their results as the user's words."""
        waiting = self._unanswered(place)
        if not waiting or any(isinstance(message, ToolResult) for message in messages):
            return
        before = self._prompts[place][0]
        is_next_step = len(messages) > len(before) and shared_start(messages, before) >= min(2, len(before))
        if is_next_step and isinstance(last := messages[-1], UserMessage):
            first = self._record_result(waiting[0], ToolResult(call_id="", name="", text=last.text, is_unmarked=True))
            for call in waiting[1:]:
                self._record_result(call, first.model_copy(update={"text": "(See the result above.)"}))

    def _unanswered(self, place: int) -> list[_Call]:
        calls = ((place, number) for number in range(len(self._reply(place).tool_calls)))
        return [call for call in calls if call not in self._results]

    def _record_result(self, answered: _Call, result: ToolResult) -> ToolResult:
        call, (place, number) = self._call(answered), answered
        started, self._since = self._since, self._context.toolbox.clock()
        fields = {"call_id": call.id, "name": call.name, "answers": (len(self._trajectory) - place, number)}
        if result.is_unmarked and _FAILURE.search(result.text):
            result = result.model_copy(update={"is_error": True, "is_unmarked": False})
        timed = result.model_copy(update=fields | {"started": started, "ended": self._since})
        return self._results.setdefault(answered, self._context.record(timed))

    def _reply(self, place: int) -> AssistantMessage:
        reply = self._trajectory[place]
        assert isinstance(reply, AssistantMessage)
        return reply

    def _call(self, call: _Call) -> ToolCall:
        return self._reply(call[0]).tool_calls[call[1]]


def _calls_key(reply: AssistantMessage) -> tuple[tuple[str, str, str], ...]:
    return tuple((one.id, one.name, json.dumps(one.parsed_arguments or {}, sort_keys=True)) for one in reply.tool_calls)


def _keys(reply: AssistantMessage, messages_before: int) -> list[Hashable]:
    """List what a reply may be known by, the surest first."""
    whole = reply.text.strip(), _calls_key(reply)
    return [(messages_before, whole), whole, *whole[1], *(call.id for call in reply.tool_calls)]
