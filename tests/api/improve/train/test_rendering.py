"""Rendering by a model's own template."""

import json
from itertools import compress

import pytest

from machine_core import AssistantMessage, MachineError, ToolCall, UserMessage
from machine_core.improve.train.finetune import render
from machine_core.models.prompt import ToolSchema
from machine_core.models.rendering.example import Example
from machine_core.models.rendering.template import TemplateRenderer
from tests.api.improve.train.tool_run import make_tool_run
from tests.support.tinker_server import END, OPENS_THINKING, write_tokenizer

PLAIN = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"
OPENING = "{% if add_generation_prompt %}assistant: {% endif %}"
TAGGED = '<tool_call>{"name": "double", "arguments": {}}</tool_call>'
CALL = AssistantMessage(tool_calls=[ToolCall(id="c", name="double", arguments="{}")])


def test_each_reply_is_learned_once_with_its_own_thinking(project, model, tmp_path):
    make_tool_run(project, model)
    tokenizer = write_tokenizer(tmp_path / "tiny")
    examples = map(Example.from_json, project("export", "m", "--per-turn").out.splitlines())
    data = render(examples, TemplateRenderer(str(tmp_path / "tiny")))
    call = '<tool_call>\n{"name": "double", "arguments": {"n": %d}}\n</tool_call>'
    assert [tokenizer.decode(list(compress(datum.tokens, datum.weights)), False) for datum in data] == [
        f"<think>\nFirst double 2.\n</think>\n\n{call % 2}<|im_end|>",
        f"<think>\nNow double 4.\n</think>\n\nOnce more.\n{call % 4}<|im_end|>",
        "<think>\nThat is all.\n</think>\n\nIt is 8.<|im_end|>",
    ]


@pytest.mark.parametrize(
    ("template", "said"),
    [
        (PLAIN + OPENING, "no place for tool calls"),
        (PLAIN + OPENING.replace("assistant", "other"), "where a reply starts"),
        ("{{ raise_exception('No.') }}", "raised"),
    ],
    ids=["tools", "boundary", "raises"],
)
def test_a_format_is_never_guessed(tmp_path, template, said):
    write_tokenizer(tmp_path / "tiny", template)
    with pytest.raises(MachineError, match=f"{said}.*`cookbook` extra"):
        TemplateRenderer(str(tmp_path / "tiny")).datum(Example([UserMessage(text="Go."), CALL], []))


def read(tmp_path, opening, written, asked="Go."):
    """The prompt ends with `opening`."""
    tokenizer = write_tokenizer(
        tmp_path / "tiny", OPENS_THINKING.replace(r'<think>\n" }}{% endif', opening + '" }}{% endif')
    )
    renderer = TemplateRenderer(str(tmp_path / "tiny"))
    reply = renderer.reply(renderer.prompt(Example([UserMessage(text=asked)], [])), tokenizer.encode(written).ids)
    return reply.reasoning, reply.text, [call.name for call in reply.tool_calls]


@pytest.mark.parametrize("end", ["", END], ids=["cut off", "stopped"])
@pytest.mark.parametrize("opening", ["<think>\n", "<think>", "[THINK]", "<|channel|>analysis<|message|>"])
def test_thinking_that_the_prompt_opened_and_nothing_closed_is_no_answer_and_no_call(tmp_path, opening, end):
    assert read(tmp_path, opening, f"8? {TAGGED}{end}") == (f"8? {TAGGED}", "", [])


@pytest.mark.parametrize(
    ("opening", "written", "expected"),
    [
        ("<think>\n", f"Hm.\n</think>\n\n8\n{TAGGED}", ("Hm.", "8", ["double"])),
        ("<think>\n", "<think>\nHm.\n</think>\n\n8", ("Hm.", "8", [])),
        ("<think>\n", "I am in <think>.\n</think>\n\n8", ("I am in <think>.", "8", [])),
        ("<think>\n\n</think>\n\n", f"8\n{TAGGED}", ("", "8", ["double"])),
        ("", "8", ("", "8", [])),
    ],
    ids=["closed", "opened again", "tag in the thinking", "thinking disabled", "tag in the question"],
)
def test_what_follows_the_thinking_is_the_answer(tmp_path, opening, written, expected):
    assert read(tmp_path, opening, written + END, asked="Explain <think>") == expected


def test_a_reply_to_a_prompt_that_opens_thinking_is_learned_as_it_was_sampled(tmp_path):
    tokenizer = write_tokenizer(tmp_path / "tiny", OPENS_THINKING)
    renderer, asked = TemplateRenderer(str(tmp_path / "tiny")), UserMessage(text="Go.")
    prompt, sampled = renderer.prompt(Example([asked], [])), tokenizer.encode(f"Hm.\n</think>\n\n8{END}").ids
    datum = renderer.datum(Example([asked, renderer.reply(prompt, sampled)], []))
    assert (datum.tokens.tolist(), list(compress(datum.tokens, datum.weights))) == (prompt + sampled, sampled)


def test_native_sampling_with_tools_asks_for_the_cookbook(tmp_path):
    """Unless the template writes calls in tags that we can read back."""
    write_tokenizer(tmp_path / "tiny")
    config = json.loads((file := tmp_path / "tiny/tokenizer_config.json").read_text())
    file.write_text(json.dumps(config | {"chat_template": config["chat_template"].replace("tool_call>", "call>")}))
    tools = [ToolSchema(name="double", description="", input_schema={})]
    with pytest.raises(MachineError, match="`cookbook` extra"):
        TemplateRenderer(str(tmp_path / "tiny")).prompt(Example([UserMessage(text="Go.")], tools))
