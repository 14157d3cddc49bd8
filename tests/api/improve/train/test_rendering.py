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
from tests.support.tinker_server import write_tokenizer

PLAIN = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"
OPENING = "{% if add_generation_prompt %}assistant: {% endif %}"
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


def test_native_sampling_with_tools_asks_for_the_cookbook(tmp_path):
    """Unless the template writes calls in tags that we can read back."""
    write_tokenizer(tmp_path / "tiny")
    config = json.loads((file := tmp_path / "tiny/tokenizer_config.json").read_text())
    file.write_text(json.dumps(config | {"chat_template": config["chat_template"].replace("tool_call>", "call>")}))
    tools = [ToolSchema(name="double", description="", input_schema={})]
    with pytest.raises(MachineError, match="`cookbook` extra"):
        TemplateRenderer(str(tmp_path / "tiny")).prompt(Example([UserMessage(text="Go.")], tools))
