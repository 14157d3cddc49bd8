"""A suite may take other instructions than its machine's, and a machine may have none."""

from tests.support.model_server import say


def roles(request):
    return [message["role"] for message in request.messages]


def test_a_suite_tries_other_instructions_without_making_them_a_version(project, model):
    project.machine(cases=1)
    terse = project.write("terse.md", "Be terse.")
    assert project.json("suite", "m", "--instructions", terse)["version"] != "v1"
    assert project.json("suite", "m")["version"] == "v1"
    quiz = project.write("quiz.json", [{"input": "2", "expected": 2}])
    project.json("suite", "--cases", quiz, "--grader", "number", "--model", "m", "--instructions", terse)
    assert [request.system for request in model.requests] == ["Be terse.", "Repeat the input.", "Be terse."]


def test_an_empty_file_sends_no_system_message(project, model):
    project.machine(cases=1)
    assert project.json("suite", "m", "--instructions", project.write("none.md", "\n"))["passed"] == 1
    assert roles(model.requests[0]) == ["user"]


def test_a_machine_without_instructions_sends_none_at_any_step(project, model):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Own."}]
    code = '@tool\ndef look() -> str:\n    return "x"'
    project.machine(code=code, settings="tools=[look]", cases=[{"input": ["One.", "Two."]}, {"input": chat}])
    project.edit("machines/m/machine.py", "instructions=instructions_from(__file__), ", "")
    model.script = lambda request: say("Seen.", calls=[("look", {})] * (not request.tool_results))
    project.json("suite", "m")
    turns = [roles(request) for request in model.requests if request.input == "One."]
    assert turns == [["user", "assistant", "tool", "assistant", "user"][:length] for length in (1, 3, 5)]
    assert {request.system for request in model.requests if request.input == "Own."} == {"Be brief."}
    for text in ("Be terse.", ""):
        assert "would not use" in project("suite", "m", "--instructions", project.write("other.md", text)).err
