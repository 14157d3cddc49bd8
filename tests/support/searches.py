"""A machine that a loop can improve, and a model that plays its proposers from a script."""

import json
import re
import textwrap

from tests.support.model_server import say

ASK = "task.ask([Message('user', {})]).text"


def loop(body):
    return f"from machine_core.loop import *\n\ndef run(task):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"


def asking(word):
    """A loop that puts a word before the input."""
    return loop(f"return {ASK.format(f'{word!r} + chr(58) + task.input')}")


def searchable(project, *, cases=2, held_out=8, **how):
    project.machine(cases=[{"id": f"train-{n}", "input": f"training input {n}"} for n in range(cases)], **how)
    project.write("machines/m/holdout.json", [{"id": f"h{n}", "input": f"secret input {n}"} for n in range(held_out)])


def agent(request):
    """It repeats the input after `all:`, a training input after `training:`, and the first one after `half...:`."""
    word, _, text = request.input.partition(":")
    knows = word == "all" or text.startswith(word) or (word.startswith("half") and text.endswith("0"))
    return text if text and knows else "No."


def is_proposer(request):
    return request.system.startswith("You improve an AI agent")


def build(source, hypothesis="It helps.", **files):
    return "build_revision", {"files": {"loop.py": source, **files}, "hypothesis": hypothesis, "predicted_gain": 0.5}


def edit(base, search, replace):
    edits = [{"path": "loop.py", "search": search, "replace": replace}] if search else []
    return "edit_revision", {"base": base, "edits": edits, "hypothesis": "It helps more.", "predicted_gain": 0.1}


def evaluate(revision):
    return "evaluate_revision", {"revision": revision}


def submit(revision="LAST"):
    return "submit_revision", {"revision": revision}


def scripted(*plans, agent=agent):
    """One plan for each proposer in order, with a call or a text for each turn. LAST is its newest revision."""

    def script(request):
        if not is_proposer(request):
            return agent(request)
        iteration, place, of = map(int, re.match(r"Iteration (\d+), proposer (\d+) of (\d+)", request.input).groups())
        plan = plans[(iteration - 1) * of + place - 1]
        turn = sum(message["role"] == "assistant" for message in request.messages)
        step = plan[min(turn, len(plan) - 1)]
        if isinstance(step, str):
            return step
        last = ["r0", *re.findall(r"(r\d+) is registered", "".join(request.tool_results))][-1]
        calls = step if isinstance(step, list) else [step]
        return say(calls=[(name, json.dumps(arguments).replace("LAST", last)) for name, arguments in calls])

    return script


def answers_in(project, revision):
    """What its proposer was told, call by call."""
    trajectory = project.json("show", revision["proposer_run"])["run"]["trajectory"]
    return [message["text"] for message in trajectory[2:] if message["role"] != "assistant"]


def refusals(answers):
    return [found[1] for answer in answers if (found := re.match(r"Refused \((\w+)\)", answer))]
