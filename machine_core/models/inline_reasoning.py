"""This separates reasoning from the reply, where a server passes both on as one text."""

import re
from typing import Literal

from machine_core.models.prompt import Delta

# Each opening tag with its closing tag: Qwen's and DeepSeek's, Mistral's, gpt-oss's usual pair, Inkling's and Kimi's.
_TAGS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
    "<|message_model|><|content_thinking|>": "<|end_message|><|message_model|><|content_text|>",
    "<|open|>think<|sep|>": "<|close|>think<|sep|><|open|>response<|sep|>",
}
_CHANNEL = re.compile(r"(?:<\|start\|>assistant[^<]*)?<\|channel\|>(analysis|commentary|final)")
_MESSAGE_END = re.compile(r"<\|(?:end|return|call)\|>")
_BARE_CHANNELS = re.compile(r"analysis(.*?)assistantfinal(.*)", re.DOTALL)  # A server dropped the special tokens.


def split_reasoning(content: str, *, is_split: bool = False) -> tuple[str, str]:
    """Return the reply and the reasoning. `is_split` says that the server gave the reasoning in a field of its own."""
    begun = content.lstrip()
    if _CHANNEL.match(begun):
        return _split_channels(begun)
    if bare := _BARE_CHANNELS.match(begun):
        return bare[2].lstrip(), bare[1].strip()
    if opening := next(filter(begun.startswith, _TAGS), None):
        thought, _, text = begun.removeprefix(opening).partition(_TAGS[opening])
        return text.lstrip(), thought.strip()
    for opening, closing in _TAGS.items():  # Some templates open the block themselves, so the reply only closes it.
        thought, closed, text = content.partition(closing)
        is_quoted = thought[-1:] + text[:1] in ("``", "''", '""')
        if closed and not (is_split or is_quoted or opening in thought):
            return _MESSAGE_END.sub("", text).lstrip(), thought.strip()
    return content, ""


def with_opening(prompt: str, written: str) -> str:
    """Put the tag before what the model wrote, if its prompt ends by opening a block of reasoning."""
    opening = next(filter(prompt.rstrip().endswith, _TAGS), "")
    return written if written.lstrip().startswith(opening) else opening + written


def is_still_reasoning(content: str) -> bool:
    """Say whether it begins a block and never ends it. A call may follow a block, so a closing's first tag will do."""
    opening = next(filter(content.lstrip().startswith, _TAGS), None)
    return opening is not None and _TAGS[opening].partition("><")[0] not in content


def _split_channels(content: str) -> tuple[str, str]:
    """gpt-oss writes a series of messages, and only those on its final channel are meant for the user."""
    _, *pieces = _CHANNEL.split(content)
    said: list[str] = []
    thought: list[str] = []
    for channel, message in zip(pieces[::2], pieces[1::2], strict=True):
        body = _MESSAGE_END.split(message.split("<|message|>", 1)[-1], 1)[0]
        (said if channel == "final" else thought).append(body)
    return "\n".join(said).lstrip(), "\n".join(thought).strip()


class ReasoningSplitter:
    """This tells leading reasoning from the text after it as they stream, though a tag may come in pieces."""

    def __init__(self) -> None:
        self._place: Literal["start", "thought", "gap", "text"] = "start"
        self._held = ""
        self._closing = ""

    def split(self, piece: str) -> list[Delta]:
        self._held += piece
        deltas = []
        if self._place == "start":
            begun = self._held.lstrip()
            if opening := next(filter(begun.startswith, _TAGS), None):
                self._place, self._held, self._closing = "thought", begun.removeprefix(opening), _TAGS[opening]
            elif not any(tag.startswith(begun) for tag in _TAGS):
                self._place = "text"
        if self._place == "thought":
            thought, closed, rest = self._held.partition(self._closing)
            if closed:
                self._place, self._held = "gap", rest
            else:
                thought, self._held = thought[: -len(self._closing)], thought[-len(self._closing) :]
            deltas.append(Delta(kind="reasoning", text=thought))
        if self._place == "gap":
            self._held = self._held.lstrip()
            self._place = "text" if self._held else "gap"
        return [*deltas, self.flush()] if self._place == "text" else deltas

    def flush(self) -> Delta:
        held, self._held = self._held, ""
        return Delta(kind="reasoning" if self._place == "thought" else "text", text=held)
