"""An outside agent is given its task as messages, or as one text."""

from itertools import pairwise
from typing import Any

from machine_core.agents.context import RunContext
from machine_core.definition.agent import AgentTask
from machine_core.models.providers.chat.wire import encode_part
from machine_core.records.errors import MachineError
from machine_core.records.messages import Image, Message, Text, images_in


def task_of(context: RunContext) -> AgentTask:
    """Of earlier turns it gets what was said to the user, and not the steps on the way there."""
    context.begin()
    run = context.run
    talk = [*run.history, run.trajectory[1]]
    said = [
        message
        for message, following in pairwise(talk)
        if message.role in ("system", "user") or (message.role == "assistant" and following.role == "user")
    ]
    messages = [_in_chat_form(message) for message in [*said, talk[-1]]]
    return AgentTask(input=run.input, instructions=context.machine.instructions, messages=messages, files=run.files)


def text_of(task: AgentTask) -> str:
    """An agent that takes one text gets the whole conversation, or it would be graded on what it never saw."""
    if any(isinstance(message["content"], list) for message in task.messages):
        raise MachineError("The input holds an image, but the agent takes only text. Give it the task's messages.")
    if len(task.messages) == 1:
        return task.input
    return "\n\n".join(f"{message['role']}: {message['content']}" for message in task.messages)


def _in_chat_form(message: Message) -> dict[str, Any]:
    parts = [encode_part(part) for part in message.content if isinstance(part, Text | Image)]
    return {"role": message.role, "content": parts if images_in(message.content) else message.text}
