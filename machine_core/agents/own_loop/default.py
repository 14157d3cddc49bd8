"""Ask the model and run the tools that it calls, until it calls none."""

from machine_core.loop import Message, Task


def run(task: Task) -> str:
    messages = [Message("system", task.instructions), Message("user", task.input)]
    while True:
        reply = task.ask(messages, task.tools)
        if not reply.tool_calls:
            return reply.text
        messages += [reply, *map(task.use, reply.tool_calls)]
