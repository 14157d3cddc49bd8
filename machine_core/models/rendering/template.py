"""This renders by the chat template that comes with a model's tokenizer."""

import json
from array import array
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from machine_core.models.inline_reasoning import split_reasoning, with_opening
from machine_core.models.rendering.example import Example, chat_message
from machine_core.models.rendering.renderer import Datum
from machine_core.records.base import Record, new_id
from machine_core.records.errors import MachineError, describe, install_extra
from machine_core.records.messages import AssistantMessage, Message, ToolCall, UserMessage
from machine_core.records.text import excerpt


class _Written(Record):
    name: str
    arguments: dict[str, Any]


def with_tagged_calls(reply: AssistantMessage) -> AssistantMessage:
    text, *tagged = reply.text.split("<tool_call>")
    try:
        written = [_Written.model_validate_json(one.partition("</tool_call>")[0]) for one in tagged]
    except ValidationError:
        return reply.model_copy(update={"finish_reason": "malformed_function_call"})
    calls = [
        ToolCall(id=f"call_{new_id()}", name=call.name, arguments=json.dumps(call.arguments, ensure_ascii=False))
        for call in written
    ]
    return reply.model_copy(update={"text": text.rstrip(), "tool_calls": calls}) if calls else reply


class TemplateRenderer:
    name = "the model's chat template"

    def __init__(self, model: str) -> None:
        from transformers import AutoTokenizer

        self._model = model
        if model.startswith("thinkingmachines/"):
            raise self._needs_cookbook("it has no ordinary tokenizer")
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(model.partition(":")[0], trust_remote_code=False)
        except Exception as error:
            raise self._needs_cookbook(f"its tokenizer did not load ({excerpt(describe(error), 200)})") from None
        if not self._tokenizer.chat_template or self._tokenizer.eos_token is None:
            raise self._needs_cookbook("it has no chat template")
        self.stop_tokens = [self._tokenizer.eos_token_id]

    def datum(self, turn: Example) -> Datum:
        *before, reply = turn.messages
        prompt = self._text(Example(before, turn.tools), opening_reply=True)
        whole = self._text(turn, opening_reply=False)
        written, end, _ = whole.removeprefix(prompt).rpartition(self._tokenizer.eos_token)
        if not whole.startswith(prompt) or not end:
            raise self._needs_cookbook("its template does not show where a reply starts and ends")
        if isinstance(reply, AssistantMessage) and not all(call.name in written for call in reply.tool_calls):
            raise self._needs_cookbook("its template has no place for tool calls")
        # Apart, as when it is sampled: together, a token could straddle the start of the reply.
        given, learned = self._encode(prompt), self._encode(written + end)
        return Datum(array("i", given + learned), bytes(len(given)) + b"\1" * len(learned))

    def prompt(self, conversation: Example) -> list[int]:
        if conversation.tools and not self._writes_tagged_calls:
            raise self._needs_cookbook("its tool calls are not JSON in <tool_call> tags, so they cannot be read back")
        return self._encode(self._text(conversation, opening_reply=True))

    def reply(self, prompt: Sequence[int], tokens: Sequence[int]) -> AssistantMessage:
        written = self._tokenizer.decode([token for token in tokens if token not in self.stop_tokens])
        text, reasoning = split_reasoning(with_opening(self._tokenizer.decode(list(prompt)), written))
        reply = AssistantMessage(text=text, reasoning=reasoning)
        return with_tagged_calls(reply) if self._writes_tagged_calls else reply

    @cached_property
    def _writes_tagged_calls(self) -> bool:
        """Find out by having it write one."""
        call = ToolCall(id="call", name="probe", arguments='{"a": 1}')
        said = Example([UserMessage(text="Hello."), AssistantMessage(tool_calls=[call])], [])
        try:
            read = with_tagged_calls(AssistantMessage(text=self._text(said, opening_reply=False)))
        except MachineError:
            return False
        return [(one.name, one.arguments) for one in read.tool_calls] == [(call.name, call.arguments)]

    def _text(self, conversation: Example, *, opening_reply: bool) -> str:
        try:
            text: str = self._tokenizer.apply_chat_template(
                [_for_template(message) for message in conversation.messages],
                tools=conversation.chat_tools or None,
                add_generation_prompt=opening_reply,
                tokenize=False,
            )
        except Exception as error:  # a template is a program, and raises what it likes
            raise self._needs_cookbook(f"its template raised {excerpt(describe(error), 200)}") from None
        return text

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _needs_cookbook(self, why: str) -> MachineError:
        return MachineError(
            f"Cannot write conversations for {self._model}: {why}. Check the model's name. "
            f"tinker-cookbook may have a renderer for it. {install_extra('cookbook')}"
        )


def _for_template(message: Message) -> dict[str, Any]:
    chat: dict[str, Any] = chat_message(message) | {"content": message.text}
    if isinstance(message, AssistantMessage):
        if message.reasoning:
            chat |= {"reasoning_content": message.reasoning, "thinking": message.reasoning}  # templates know either
        for written, call in zip(chat.get("tool_calls", ()), message.tool_calls, strict=True):
            written["function"]["arguments"] = call.parsed_arguments or {}
    return chat
