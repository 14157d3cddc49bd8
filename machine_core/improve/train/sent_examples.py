"""What a model can learn from an outside agent's run: each reply, after exactly what the agent sent for it."""

from machine_core.agents.builtin import stop_reason_of
from machine_core.models.prompt import ToolSchema
from machine_core.models.rendering.example import Example
from machine_core.records.run import Run
from machine_core.records.sent import prompts_sent


def examples_as_sent(run: Run) -> list[Example]:
    """Make one for an agent that only adds to its history, and more for one that rewrites it or holds several.

    Empty if a reply was cut off or made a call that no tool could take, since that would be learned too.
    """
    unlearned = {id(run.trajectory[place]): (place, *sent) for place, sent in prompts_sent(run.trajectory).items()}
    examples = []
    while unlearned:
        place, prompt, tools = next(reversed(unlearned.values()))
        messages, names, context = [*prompt, run.trajectory[place]], {tool["name"] for tool in tools}, set()
        for at, message in enumerate(messages):
            if message.role != "assistant":
                continue
            if unlearned.get(id(message), ())[1:] != (messages[:at], tools):
                context.add(at)
                continue
            del unlearned[id(message)]
            is_sound = all(call.name in names and call.parsed_arguments is not None for call in message.tool_calls)
            if not is_sound or stop_reason_of(message) == "cut_off":
                return []
        examples.append(Example(messages, [ToolSchema(**tool) for tool in tools], frozenset(context)))
    return examples[::-1]
