"""A project whose providers are the stand-in batch services, and what must hold once one of its jobs has ended."""

import json
from collections import Counter

from tests.support.all_formats import PRICES, speaking
from tests.support.model_server import refuse

HALF_A_CALL = 100_000  # A call of the model "m" costs twice this at the listed price.
PROVIDERS = ("openai", "anthropic")

DOUBLING = '''
@tool
def double(number: int) -> int:
    """Double it."""
    return 2 * number
'''
DOUBLED = '{"right": check("right", lambda run: run.output == f"doubled {2 * int(run.input)}"), "good": judge()}'


def is_judge(asked):
    return "You grade one run" in asked.text


def input_of(asked):
    content = next(item["content"] for item in asked.items if item.get("role") == "user")
    return content if isinstance(content, str) else content[0]["text"]


def result_in(asked):
    last = asked.items[-1]
    content = last.get("output") or last["content"]
    return content if isinstance(content, str) else content[0]["content"][0]["text"]


def verdict(score=1):
    return json.dumps({"reason": "Because.", "score": score})


def doubling(asked):
    """It calls the tool once, and then gives its result."""
    if is_judge(asked):
        return verdict()
    if not asked.tools:
        return input_of(asked)
    return f"doubled {result_in(asked)}" if asked.results else ("double", {"number": int(input_of(asked))})


def use_batches(project, server, provider="openai", decide=doubling):
    """The server refuses direct calls, so none can go unnoticed."""
    speaking(server, decide)
    script = server.script
    server.script = lambda request: script(request) if "batch" in request.headers else refuse(400, "Not in a batch.")
    project.env |= server.env
    project.write("machine.toml", f'project = "test"\n[defaults]\nharness = "{provider}"\ntrials = 1\n{PRICES}')


def doubler(project, cases=4):
    listed = [{"id": f"c{number}", "input": str(number)} for number in range(cases)]
    project.machine(evaluator=DOUBLED, code=DOUBLING, settings="tools=[double]", cases=listed)


def sizes(server):
    return [len(batch.requests) for batch in server.batches]


def assert_books_balance(project, server, job):
    """The ledger equals the bill, nothing is left reserved, and the runs account for all of it."""
    (total,) = project.json("ledger", "--job", job, "--by", "job")["totals"]
    assert (round(total["spent_usd"] * 1e9), total["estimated_usd"], total["reserved_usd"]) == (server.bill(), 0, 0)
    assert (total["calls"], round(total["saved_by_batch_usd"] * 1e9)) == (len(server.billed), server.bill())
    runs = project.json("runs", "--limit", 10_000)
    assert sum(run["cost"] + run["judge_cost"] for run in runs) == server.bill()
    assert set(Counter((run["job"], run["case_id"], run["trial"]) for run in runs).values()) == {1}
