"""This renders by tinker-cookbook, which knows each of Tinker's models' syntax for thinking and tools."""

import json
from array import array
from collections.abc import Sequence
from typing import Any, Self

from machine_core.models.inline_reasoning import is_still_reasoning, split_reasoning, with_opening
from machine_core.models.rendering.example import ChatMessage, Example, chat_message
from machine_core.models.rendering.renderer import Datum
from machine_core.records.errors import MachineError, describe
from machine_core.records.messages import AssistantMessage, SystemMessage
from machine_core.records.text import excerpt


class CookbookRenderer:
    def __init__(self, name: str, renderer: Any) -> None:
        self.name = f"the cookbook's {name}"
        self._renderer = renderer
        stops = renderer.get_stop_sequences()
        self.stop_tokens = [stop for stop in stops if isinstance(stop, int)] or [renderer.tokenizer.eos_token_id]

    @classmethod
    def of(cls, model: str) -> Self | None:
        from tinker_cookbook import model_info, renderers, tokenizer_utils

        try:
            name = model_info.get_recommended_renderer_name(model)
        except (KeyError, ValueError):
            return None
        try:
            return cls(name, renderers.get_renderer(name, tokenizer_utils.get_tokenizer(model)))
        except OSError as error:
            raise MachineError(f"The tokenizer of {model} did not load: {excerpt(describe(error), 200)}") from None

    def datum(self, turn: Example) -> Datum:
        from tinker_cookbook.renderers import TrainOnWhat

        tokens, weights = self._renderer.build_supervised_example(
            self._messages(turn), TrainOnWhat.LAST_ASSISTANT_MESSAGE
        )
        return Datum(array("i", tokens.to_ints()), bytes(weight > 0 for weight in weights.tolist()))

    def prompt(self, conversation: Example) -> list[int]:
        return list(self._renderer.build_generation_prompt(self._messages(conversation)).to_ints())

    def reply(self, prompt: Sequence[int], tokens: Sequence[int]) -> AssistantMessage:
        from tinker_cookbook.renderers.base import message_to_jsonable

        parsed, ending = self._renderer.parse_response(list(tokens))
        reply = ChatMessage.model_validate(message_to_jsonable(parsed) | {"role": "assistant"}).as_ours()
        assert isinstance(reply, AssistantMessage)
        if reply.reasoning or not (reply.text or reply.tool_calls):  # It is empty if its tokens cannot be decoded.
            return reply
        # The cookbook passes thinking on as text if the block, or the reply around it, has no end.
        decode = self._renderer.tokenizer.decode
        written = with_opening(decode(list(prompt)), decode([one for one in tokens if one not in self.stop_tokens]))
        text, reasoning = split_reasoning(written)
        if is_still_reasoning(written) or (text != written and not ending.is_clean):
            return AssistantMessage(text=text, reasoning=reasoning)
        return reply

    def _messages(self, conversation: Example) -> list[dict[str, Any]]:
        from tinker_cookbook.renderers import ToolCall

        messages = [chat_message(message) for message in conversation.messages]
        for chat, message in zip(messages, conversation.messages, strict=True):
            if not isinstance(message, AssistantMessage):
                chat["content"] = message.text
            elif message.tool_calls:
                chat["tool_calls"] = [
                    ToolCall(
                        id=call.id, function={"name": call.name, "arguments": json.dumps(call.parsed_arguments or {})}
                    )
                    for call in message.tool_calls
                ]
        if not conversation.tools:
            return messages
        instructions = messages.pop(0)["content"] if isinstance(conversation.messages[0], SystemMessage) else ""
        tools = [tool["function"] for tool in conversation.chat_tools]
        try:
            return [*self._renderer.create_conversation_prefix_with_tools(tools, instructions), *messages]
        except NotImplementedError:
            raise MachineError(f"This model takes no tools in {self.name} format. Choose another model.") from None
