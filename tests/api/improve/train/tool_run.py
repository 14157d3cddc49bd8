"""One stored run of three turns, with thinking and tools."""

from tests.support.model_server import say

TOOL = '''
    @tool
    def double(n: int) -> str:
        """Twice the number."""
        return str(2 * n)
'''
TURNS = [
    say(calls=[("double", {"n": 2})], reasoning="First double 2."),
    say("Once more.", calls=[("double", {"n": 4})], reasoning="Now double 4."),
    say("It is 8.", reasoning="That is all."),
]


def make_tool_run(project, model):
    evaluator = '{"eight": check("eight", lambda run: "8" in run.output)}'
    project.machine(evaluator=evaluator, code=TOOL, settings="tools=[double]", cases=["Double 2 twice."])
    model.script = lambda request: TURNS[len(request.tool_results)]
    assert project.json("suite", "m")["passed"] == 1
