"""Ollama is kept from cutting a prompt. The slow tests run the real program, and compare us with its Chat route."""

import os
import subprocess
from dataclasses import replace

import httpx
import pytest

from machine_core.agents.harnesses import usual_concurrency
from machine_core.models.prompt import Prompt
from machine_core.models.route import Route
from machine_core.models.services import ProviderEntry
from machine_core.models.written import WrittenRequest
from machine_core.records.faults import PauseJob, ProviderFault
from machine_core.records.messages import Image, UserMessage
from tests.support.metered import HELLO, LOOK, look_twice
from tests.support.model_server import Reply, say
from tests.support.servers import QUIET, program
from tests.support.services import ANSWER, RULES, SCHEMA, point_at, stand_in
from tests.support.waiting import accepts, free_port, until

LONG = Prompt(messages=[UserMessage(text="The code word is MANGO. " + "The sky is blue. " * 200 + "What is it?")])


@pytest.fixture
def ollama(model, monkeypatch):
    """Its Chat route cuts a prompt, and answers all the same."""
    point_at(model, monkeypatch)
    native, cut = stand_in(replace(RULES["ollama"], window=512)), say("The word is sky.")
    cut.body["system_fingerprint"] = "fp_ollama"
    model.script = lambda request: native(request) if request.path == "/api/chat" else cut
    return model


def test_a_long_prompt_is_an_error_after_one_request(ollama, connect):
    with pytest.raises(ProviderFault, match="OLLAMA_CONTEXT_LENGTH") as refused:
        connect("ollama").complete(LONG)
    assert (refused.value.kind, len(ollama.requests)) == ("input_too_long", 1)
    assert (ollama.requests[0].body["truncate"], ollama.requests[0].body["shift"]) == (False, False)


def test_ollama_is_found_out_under_any_name(ollama, connect):
    metered = connect("gpu", gpu=ProviderEntry(base_url=ollama.url))
    with pytest.raises(ProviderFault, match="does not fit"):
        metered.complete(LONG)
    assert look_twice(metered)[-1].text == ANSWER
    assert [request.path for request in ollama.requests] == ["/v1/chat/completions", *["/api/chat"] * 4]


def test_a_prompt_that_leaves_no_room_for_a_reply_is_not_graded(ollama, connect):
    stub = {"message": {"content": "The"}, "done": True, "done_reason": "length", "prompt_eval_count": 509}
    ollama.script = lambda request: Reply(stub | {"eval_count": 3})
    with pytest.raises(ProviderFault, match="only 3 tokens"):
        connect("ollama").complete(HELLO)
    assert connect("ollama").complete(Prompt(messages=HELLO.messages, max_output_tokens=3)).finish_reason == "length"


def test_a_version_that_would_cut_all_the_same_is_refused(ollama, connect):
    ollama.pages["/api/version"] = {"version": "0.11.10"}
    with pytest.raises(PauseJob, match="Upgrade it"):
        connect("ollama").complete(HELLO)
    assert not ollama.requests


def test_settings_reach_it_in_its_own_words(ollama, connect):
    own = {"options": {"num_ctx": 9000, "num_predict": -1}, "truncate": True}
    settings = {"temperature": 0, "seed": 1, "stop": "END", "output_schema": SCHEMA, "extra_body": own}
    connect("ollama", "none").complete(Prompt(messages=[UserMessage(content=[Image.of(b"png")])], **settings))
    sent = ollama.requests[0].body
    options = {"temperature": 0, "top_p": 1, "seed": 1, "stop": ["END"], "num_ctx": 9000, "num_predict": 8192}
    assert (sent["options"], sent["think"], sent["truncate"]) == (options, False, False)
    assert (sent["format"]["required"], sent["messages"][0]["images"]) == (["seen"], ["cG5n"])


def test_a_misshapen_setting_is_refused_in_plain_words(ollama, connect):
    with pytest.raises(ProviderFault, match="Check extra_body"):
        connect("ollama").complete(Prompt(messages=HELLO.messages, extra_body={"options": "large"}))


@pytest.mark.parametrize("is_streamed", [False, True])
def test_an_outside_agent_gets_a_reply_that_its_sdk_can_read(ollama, connect, is_streamed):
    from openai.types.chat import ChatCompletion, ChatCompletionChunk

    body = {"messages": [{"role": "user", "content": "Look."}], "tools": [LOOK.as_function], "stream": is_streamed}
    deltas, prompt = [], Prompt(messages=HELLO.messages, written=WrittenRequest(api="chat", body=body))
    reply = connect("ollama").complete(prompt, deltas.append if is_streamed else None)
    assert ChatCompletion.model_validate(reply.body).choices[0].message.tool_calls[0].function.name == "look"
    chunks = [ChatCompletionChunk.model_validate_json(delta.text) for delta in deltas if delta.kind == "event"]
    assert len(chunks) == 3 * is_streamed


def test_an_error_in_the_middle_of_a_stream_is_no_reply(ollama, connect):
    def failing_once(request, native=ollama.script):
        reply = native(request)
        broken = reply.body.splitlines()[0] + '\n{"error": "model runner has unexpectedly stopped"}\n'
        return replace(reply, body=broken) if len(ollama.requests) == 1 else reply

    ollama.script = failing_once
    assert (connect("ollama").complete(HELLO, [].append).text, len(ollama.requests)) == (ANSWER, 2)


def test_a_suite_is_free_and_makes_one_call_at_a_time(project, ollama):
    project.machine(cases=6)
    project.write("machine.toml", "")
    ollama.latency = 0.05
    report = project.json("suite", "m", "--model", "ollama:qwen3:8b", "--trials", 1)
    assert (report["graded"], report["spent"], ollama.most_in_flight) == (6, 0, 1)
    assert project.json("suite", "m", "--model", "ollama:m", "--trials", 1, OLLAMA_NUM_PARALLEL="3")["concurrency"] == 3


def test_a_judge_is_never_given_a_cut_prompt_and_the_report_says_what_was_shortened(project, ollama):
    said = {"message": {"content": '{"reason": "", "score": 1}'}, "done": True, "done_reason": "stop"}
    too_long = Reply({"error": "the input length exceeds the context length"}, 400)

    def answer(request):
        if not request.is_judge:
            return "and so on " * 4000
        assert request.body["truncate"] is False
        return too_long if len(request.content) > 4 * 4096 else Reply(said)

    ollama.script = answer
    project.machine(evaluator='{"good": judge()}', cases=1)
    report = project.json("suite", "m", "--judge-model", "ollama:j")
    assert (report["graded"], report["symptoms"]) == (1, {"shortened_for_judge": 1})


def test_a_server_at_ollamas_port_is_given_one_trial_at_a_time_under_any_name():
    routes = [Route(provider="openai", model="m", base_url=f"http://localhost:{port}/v1") for port in (11434, 8000)]
    assert [usual_concurrency([route]) for route in routes] == [1, None]


# It shows the model its tools, its calls and its earlier thinking, so that losing any of them changes the token count.
TEMPLATE = """{{ if .Tools }}<|im_start|>system
Tools: {{ range .Tools }}{{ .Function }}{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}{{ range .ToolCalls }}
<tool_call>{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


@pytest.fixture(scope="module")
def real_url(tmp_path_factory):
    from machine_core.models.providers.local import DEFAULT_MODEL, prepare

    home, port = tmp_path_factory.mktemp("ollama"), free_port()
    settings = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_CONTEXT_LENGTH": "512", "OLLAMA_NO_CLOUD": "1"}
    env = os.environ | settings | {"HOME": str(home)}
    (home / "Modelfile").write_text(f'FROM {prepare(DEFAULT_MODEL)}\nTEMPLATE """{TEMPLATE}"""\n')
    with subprocess.Popen([program("ollama"), "serve"], env=env, **QUIET) as server:
        try:
            until(lambda: accepts(port))
            subprocess.run([program("ollama"), "create", "m"], cwd=home, env=env, check=True, **QUIET)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def without_us(url, body):
    return httpx.post(f"{url}/chat/completions", json=body | {"model": "m"}, timeout=120, trust_env=False).json()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ollama", "gpu"])
def test_the_real_one_cuts_a_long_prompt_without_us_and_not_with_us(real_url, connect, name):
    cut = without_us(real_url, {"messages": [{"role": "user", "content": LONG.messages[0].text}], "max_tokens": 4})
    assert cut["usage"]["prompt_tokens"] <= 512
    with pytest.raises(ProviderFault, match="OLLAMA_CONTEXT_LENGTH"):
        connect(name, None, **{name: ProviderEntry(base_url=real_url)}).complete(LONG)


CALL = {"id": "c", "type": "function", "function": {"name": "look", "arguments": '{"at": "the sky"}'}}
AFTER_A_CALL = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "What colour is the sky?"}]},
    {"role": "assistant", "content": None, "reasoning": "I had better look at it.", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "It is green today."},
]


@pytest.mark.slow
@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0, "tools": [LOOK.as_function]},
        {"seed": 7, "stop": "."},
        {"temperature": 0, "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    ],
)
def test_the_real_one_answers_the_same_as_without_us(real_url, connect, settings, is_streamed):
    body = {"messages": AFTER_A_CALL, "max_tokens": 24, **settings}
    theirs = without_us(real_url, body)
    written = WrittenRequest(api="chat", body=body | {"stream": is_streamed})
    metered = connect("ollama", None, ollama=ProviderEntry(base_url=real_url))
    ours = metered.complete(
        Prompt(messages=[], max_output_tokens=24, written=written), [].append if is_streamed else None
    )
    assert (ours.text, ours.finish_reason) == (
        theirs["choices"][0]["message"]["content"],
        theirs["choices"][0]["finish_reason"],
    )
    assert ours.body["usage"] == theirs["usage"]
