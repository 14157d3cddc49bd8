"""A program in the sandbox as the agent."""

from tests.support.agents import PLAIN_CLIENT, bill, runs_of
from tests.support.model_server import refuse

PROGRAM = """
import pathlib, sys, time
text = sys.argv[1] if sys.argv[1:] else sys.stdin.read()
if text == "fails": sys.exit("It broke.")
with open("notes.txt", "a") as notes:
    notes.write(text)
if text == "hangs": time.sleep(600)
print([ask(f"{step}") for step in range(5 if text == "long" else 0)] and text or ask(text))
"""
NOTED = '{"noted": check("noted", lambda run: final_files(run).get("notes.txt") == run.input == run.output)}'


def with_program(project, *inputs, arguments=""):
    home = 'home={"agent.py": Path(__file__).with_name("agent.py")}'
    settings = f'max_output_tokens=50, agent=command(["python", "/tmp/home/agent.py", {arguments}], {home})'
    cases = [{"id": f"c{place}", "input": text} for place, text in enumerate(inputs)]
    project.machine(code="from pathlib import Path", settings=settings, evaluator=NOTED, cases=cases)
    project.write("machines/m/agent.py", PLAIN_CLIENT + PROGRAM)


def test_a_command_is_graded_on_its_output_and_its_files(project, model):
    with_program(project, "$(id) {{token}} é", "fails", "hangs", arguments='"{{input}}"')
    project("suite", "m", MACHINE_RUN_TIMEOUT="3")
    runs = runs_of(project)
    assert [runs[name]["stop_reason"] for name in ("c0", "c1", "c2")] == ["finished", "loop_failed", "deadline"]
    assert runs["c0"]["file_changes"] == {"notes.txt": "$(id) {{token}} é"} and model.requests[0].input[0] == "$"
    assert runs["c1"]["trajectory"][-1]["loop_fault"].endswith("It broke.")
    assert runs["c2"]["file_changes"] == {"notes.txt": "hangs"}


def test_a_paused_command_starts_again_from_its_first_files_and_pays_for_nothing_twice(project, model):
    with_program(project, "long")
    project("suite", "m", "--budget", "0.0007")
    (job,) = project.json("jobs")
    assert (job["reason_code"], job["spent"]) == ("job_budget", bill(model)) and model.requests
    assert project.json("resume", job["job"], "--budget", "1")["pass_rate"] == 1
    assert [request.input for request in model.requests] == list("01234")


def test_a_missing_program_pauses_the_job(project):
    project.machine(settings='agent=command(["no-such-agent"])', cases=1)
    project("suite", "m")
    assert "cannot start in the sandbox" in project.json("jobs")[0]["reason"]


def test_a_command_paused_in_a_later_turn_keeps_the_earlier_turns_files(project, model):
    with_program(project)
    project.write("machines/m/cases.json", [{"id": "c", "input": "One.", "follow_ups": ["Two."]}])
    replies = iter(["1", refuse(401), "2"])
    model.script = lambda request: next(replies)
    project("suite", "m")
    project("resume", project.json("jobs")[0]["job"])
    assert runs_of(project)["c"]["file_changes"] == {"notes.txt": "One.user: One.\n\nassistant: 1\n\nuser: Two."}
