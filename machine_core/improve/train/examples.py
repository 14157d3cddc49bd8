"""A machine's good runs become examples to learn from, which travel and are stored as a case set does."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from machine_core.agents.builtin import stop_reason_of
from machine_core.agents.turns import with_history
from machine_core.cases.decoding import read_text
from machine_core.cases.json_format import json_documents
from machine_core.cases.nodes import Node, checked_json, reported
from machine_core.definition.machine import Machine
from machine_core.improve.gate.compare import fingerprint, identity
from machine_core.models.prompt import ToolSchema, with_case_tools
from machine_core.models.rendering.example import Example
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.errors import DefinitionError, MachineError, TooLarge, describe
from machine_core.records.limits import MAX_CASES
from machine_core.records.messages import AssistantMessage, Message, SystemMessage
from machine_core.records.run import Run
from machine_core.records.steps import prompts_sent

_FORM = 'Each line is {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}.'


def examples_as_sent(run: Run) -> list[Example]:
    """Make one for an agent that only adds to its history, and more for one that rewrites it or holds several.

    Empty if a reply was cut off or made a call that no tool could take, since that would be learned too.
    """
    unlearned = {id(run.trajectory[place]): (place, *sent) for place, sent in prompts_sent(run.trajectory).items()}
    # What the agent's other models wrote is not for the machine's own to learn.
    mapped = {id(reply) for reply in run.replies if reply.sent and reply.sent.is_mapped}
    unlearned, examples = {key: sent for key, sent in unlearned.items() if key not in mapped}, []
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


class ScoredRun(Record):
    run: Run
    score: float


def examples_for(
    machine: Machine, good_runs: Callable[[], Iterable[ScoredRun]], held_out: Iterable[Case], *, best: bool = False
) -> Iterator[Example]:
    """`good_runs` gives the newest first. For `best` it is read twice, so that no run is held in memory."""
    # A held-out case may have been run under another name: from a copy of its file, or typed in.
    secret = set(map(fingerprint, held_out))

    def usable() -> Iterator[ScoredRun]:
        public = (one for one in good_runs() if fingerprint(_case_of(one.run)) not in secret)
        return (one for one in public if _is_worth_copying(one.run, machine))

    chosen = _best_of_each_case(usable()) if best else None
    runs = (one.run for one in usable() if chosen is None or one.run.id in chosen)
    return (example for run in runs for example in _examples(run, machine))


def _case_of(run: Run) -> Case:
    """Rebuild as much as the run tells. A counterpart's words are left out, since they differ from trial to trial."""
    asked = [] if run.counterpart else [message for message in run.trajectory if message.role == "user"]
    return Case(id="any", input=run.input, files=run.files, input_messages=[*run.history, *asked])


def _is_worth_copying(run: Run, machine: Machine) -> bool:
    """A cut-off reply or a call that no tool could take would be learned too, whatever the run scored."""
    if machine.agent or any(reply.sent for reply in run.replies):
        return run.stop_reason == "finished" and bool(examples_as_sent(run))
    tools = {tool.name for tool in machine.tools} | {tool.name for tool in run.tools}
    calls = (call for reply in run.replies for call in reply.tool_calls)
    sound_calls = all(call.name in tools and call.parsed_arguments is not None for call in calls)
    answers_trajectory = not any(reply.loop_prompt for reply in run.replies)  # an own loop writes its own prompts
    return run.stop_reason == "finished" and bool(run.replies) and sound_calls and answers_trajectory


def _best_of_each_case(runs: Iterable[ScoredRun]) -> set[str]:
    best: dict[bytes, tuple[float, str]] = {}
    for one in runs:
        key = identity(_case_of(one.run))
        if key not in best or one.score > best[key][0]:
            best[key] = (one.score, one.run.id)
    return {run for _, run in best.values()}


def _examples(run: Run, machine: Machine) -> list[Example]:
    """An outside agent writes its own prompts, so they are learned as it sent them."""
    return [
        replace(sent, messages=[_transformed(message, machine) for message in sent.messages])
        for sent in examples_as_sent(run)
    ] or [_example(run, machine)]


def _example(run: Run, machine: Machine) -> Example:
    """Use the machine's present instructions and tools, since the trained model will be given those."""
    opening = with_history(SystemMessage(text=machine.instructions), run.history)
    said = run.trajectory[isinstance(run.trajectory[0], SystemMessage) :]
    messages = [_transformed(message, machine) for message in [*opening, *said]]
    # A session's earlier replies belong to other runs, which have scores and marks of their own.
    earlier = (place for place, message in enumerate(opening) if isinstance(message, AssistantMessage))
    return Example(messages, with_case_tools([tool.schema for tool in machine.tools], run.tools), frozenset(earlier))


def _transformed(message: Message, machine: Machine) -> Message:
    if not (machine.transform_reasoning and isinstance(message, AssistantMessage) and message.reasoning):
        return message
    try:
        reasoning = machine.transform_reasoning(message.reasoning)
    except Exception as error:
        raise DefinitionError(f"The transform_reasoning of {machine.name} raised {describe(error)}") from None
    if not isinstance(reasoning, str):
        raise DefinitionError(f"The transform_reasoning of {machine.name} must return text, not {reasoning!r:.80}.")
    return message.model_copy(update={"reasoning": reasoning})


def as_cases(examples: Iterable[Example]) -> list[Case]:
    """Each case's input is one line of chat JSON."""
    return [Case(id=str(number), input=example.to_json()) for number, example in enumerate(examples, 1)]


def from_cases(cases: Iterable[Case]) -> Iterator[Example]:
    return (_parse(case.input, f"Example {case.id}") for case in cases)


def read_examples(path: Path) -> list[Example]:
    """Read JSON Lines, or one JSON list."""
    text = read_text(path)
    with reported(path):
        nodes = islice(_unlisted(json_documents(text)), MAX_CASES + 1)
        lines = [(checked_json(node.value, node.line).decode(), node.line) for node in nodes]
    if len(lines) > MAX_CASES:
        raise TooLarge(f"{path} holds more than {MAX_CASES:,} examples. Train on a part of it.")
    examples = [_parse(example, f"{path}, line {line}") for example, line in lines]
    if not examples:
        raise MachineError(f"{path} is empty. {_FORM}")
    return examples


def _unlisted(documents: Iterable[Node]) -> Iterator[Node]:
    for document in documents:
        yield from document.parts() if isinstance(document.value, list) else [document]


def _parse(line: str, place: str) -> Example:
    try:
        example = Example.from_json(line)
    except ValidationError as error:
        raise MachineError(f"{place}: {describe(error)}. {_FORM}") from None
    if not any(example.turns()):
        raise MachineError(f"{place}: it has no reply to learn from. {_FORM}")
    return example
