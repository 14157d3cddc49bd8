"""A case brings its own tools, and `called()` grades the calls. The rows here only have the shapes of public sets."""

import json
import re

import pytest
from jsonschema import Draft202012Validator

from machine_core.cases.reading import parse_cases
from machine_core.grading.bfcl import wrong_argument
from machine_core.records.errors import MachineError
from tests.support.model_server import refuse, say

PROPERTIES = {"city": {"type": "string"}, "days": {"type": "integer"}, "near": {"type": "tuple", "optional": True}}
FORECAST = {
    "name": "sky.forecast",
    "description": "Look ahead.",
    "parameters": {"type": "dict", "properties": PROPERTIES},
}
RIGHT = ("sky_forecast", {"city": "San José", "days": 2})
REPLIES = {
    "right": say(calls=[RIGHT]),
    "loosely right": say(calls=[("sky_forecast", {"city": "san-josé", "days": 2})]),
    "a wrong value": say(calls=[("sky_forecast", {"city": "Lima", "days": 2})]),
    "a wrong type": say(calls=[("sky_forecast", {"city": "San José", "days": "2"})]),
    "one too many": say(calls=[("sky_forecast", RIGHT[1] | {"near": []})]),
    "a wrong tool": say(calls=[("sea_forecast", RIGHT[1])]),
    "twice": say(calls=[RIGHT, RIGHT]),
    "broken": say(calls=[("sky_forecast", '{"city": ')]),
    "words": say("It will be sunny."),
    "nothing": say(""),
}
WEATHER = '@tool\ndef sky_forecast(city: str, days: int) -> str:\n    return "Sunny."'


@pytest.fixture
def strict_model(model):
    """It refuses what OpenAI's service does, and gives the reply that the input names."""

    def script(request):
        for tool in (one["function"] for one in request.body["tools"]):
            is_schema = Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(tool["parameters"])
            arrays = [one for one in tool["parameters"]["properties"].values() if one["type"] == "array"]
            if not (re.fullmatch(r"[\w-]{1,64}", tool["name"]) and is_schema and all("items" in a for a in arrays)):
                return refuse(400, "Invalid schema for function.")
        return say("Done.") if request.tool_results else REPLIES[request.input]

    model.script = script
    return model


def lines(project, path, rows):
    return project.write(path, "".join(json.dumps(row) + "\n" for row in rows))


def passing(project, *arguments):
    report = project.json("suite", *arguments)
    assert report["graded"] == len(REPLIES)
    return [case["input"] for case in report["cases"] if case["passed"]]


def bfcl(project, category):
    rows = [
        {"id": f"{category}_{n}", "question": [[{"role": "user", "content": text}]], "function": [FORECAST]}
        for n, text in enumerate(REPLIES)
    ]
    return lines(project, "set.json", rows), rows


def test_a_file_of_bfcl_is_graded_by_its_answers_beside_it(project, strict_model):
    file, rows = bfcl(project, "live_simple")
    assert "possible_answer" in project("suite", "--cases", file, "--grader", "called").err
    truth = [{"sky.forecast": {"city": ["San José", "SJ"], "days": [2, ""]}}]
    lines(project, "possible_answer/set.json", [{"id": row["id"], "ground_truth": truth} for row in rows])
    assert passing(project, "--cases", file, "--grader", "called", "--model", "m") == ["right", "loosely right"]
    assert [len(request.messages) for request in strict_model.requests] == [1] * len(REPLIES)
    assert project.json("grade", "adhoc", "--grader", "called", "--all")["passed"] == 2


def test_where_no_call_is_expected_only_a_reply_in_words_passes(project, strict_model):
    file, _ = bfcl(project, "irrelevance")
    assert passing(project, "--cases", file, "--grader", "called", "--model", "m") == ["words"]


@pytest.mark.parametrize("category", ["multi_turn_base", "simple_java", "simple_javascript", "memory", "sql"])
def test_a_category_that_cannot_be_graded_is_refused_by_name(project, model, category):
    assert (
        f'"{category}" cannot be graded'
        in project("suite", "--cases", bfcl(project, category)[0], "--grader", "called").err
    )
    assert not model.requests


def test_a_row_for_fine_tuning_expects_the_calls_of_its_last_message(project, strict_model):
    call = {"id": "1", "type": "function", "function": {"name": "sky.forecast", "arguments": json.dumps(RIGHT[1])}}
    rows = [
        {
            "messages": [{"role": "user", "content": text}, {"role": "assistant", "tool_calls": [call]}],
            "tools": [{"type": "function", "function": FORECAST}],
            "parallel_tool_calls": False,
        }
        for text in REPLIES
    ]
    file = lines(project, "chats.jsonl", rows)
    assert passing(project, "--cases", file, "--grader", "called", "--model", "m") == ["right"]
    assert all(request.body["parallel_tool_calls"] is False for request in strict_model.requests)
    assert "José" not in str([request.body for request in strict_model.requests])
    assert "Look ahead." in project("trace", project.json("runs")[0]["id"], "--format", "atif").out


@pytest.mark.parametrize(
    ("grader", "passes"),
    [
        ('called("sky_forecast", {"city": "San José"})', ["right", "a wrong type", "twice"]),
        ('called("sky_forecast", {"city": lambda city: city.startswith("L")})', ["a wrong value"]),
        ('called(sky_forecast, "wanted")', ["right", "twice"]),
        ("called()", ["right"]),
    ],
)
def test_a_machines_own_tool_is_held_to_arguments(project, strict_model, grader, passes):
    expected = {"name": "sky_forecast", "arguments": RIGHT[1]}
    cases = [{"input": text, "expected": expected, "wanted": RIGHT[1]} for text in REPLIES]
    project.machine(evaluator=f'{{"call": {grader}}}', code=WEATHER, settings="tools=[sky_forecast]", cases=cases)
    assert passing(project, "m") == passes


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"evaluator": '{"call": called()}'}, "must be the calls to make"),
        ({"evaluator": '{"call": called("f", "wanted")}'}, 'column "wanted" must hold'),
        ({"evaluator": '{"call": called()}', "expected": "Paris"}, "Paris, which is none of its tools"),
        ({"settings": "agent=lambda text: text"}, "cannot be offered in a run with an agent"),
    ],
)
def test_what_could_not_be_graded_is_refused_before_spending(project, model, machine, words):
    case = {"input": "Hello.", "tools": [FORECAST], "expected": machine.get("expected")}
    project.machine(**{name: value for name, value in machine.items() if name != "expected"}, cases=[case])
    assert words in project("suite", "m").err
    assert not model.requests


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ([FORECAST, FORECAST | {"name": "sky_forecast"}], "two tools"),
        ([FORECAST | {"parameters": {"city": {"type": "str"}}}], "not the JSON Schema of an object"),
        ([FORECAST | {"parameters": {"type": "dict", "properties": {"x": {"type": "HashMap"}}}}], '"HashMap"'),
        ([FORECAST | {"parameters": {"type": "dict", "properties": []}}], "properties are not an object"),
        ([FORECAST, 3], "not a function"),
    ],
)
def test_tools_that_a_service_would_refuse_are_refused_as_they_are_read(tools, words):
    with pytest.raises(MachineError, match=words):
        parse_cases([{"input": "Hello.", "tools": tools}])


def test_a_column_that_only_names_tools_stays_metadata():
    (case,) = parse_cases([{"input": "Hello.", "tools": ["search"]}])
    assert (case.tools, case.metadata) == ([], {"tools": ["search"]})


@pytest.mark.parametrize(
    ("declared", "allowed", "right", "wrong"),
    [
        ({"type": "number"}, [2.0], 2, "2"),
        ({"type": "integer"}, [2], 2, 2.0),
        ({"type": "integer"}, ["n_days"], "n_days", "N days"),
        ({"type": "boolean"}, [True], True, 1),
        ({"type": "array", "items": {"type": "string"}}, [["a b", "c"]], ["A-B", "c"], ["c", "a b"]),
        ({"type": "array", "items": {"type": "number"}}, [[1.0]], [1.0], [1]),
        ({"type": "object"}, [{"a": ["x"], "b": [1, ""]}], {"a": "X"}, {"b": 1}),
        ({"type": "array", "items": {"type": "object"}}, [[{"a": [1]}]], [{"a": 1}], [{"a": 1}, {"a": 1}]),
    ],
)
def test_the_rules_of_bfcl(declared, allowed, right, wrong):
    schema = {"properties": {"x": declared}}
    found = [wrong_argument(given, {"x": allowed}, schema) for given in ({"x": right}, {"x": wrong}, {})]
    assert found == [None, "x", "x"]
