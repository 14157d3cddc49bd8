"""A scripted model that has two numbers added by a tool, and the agents that the tests point at it."""

import json
import re

from tests.support.model_server import say

ADDED = '{"right": check("right", lambda run: run.output == run.expected), "added": called("add")}'
ADD = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "required": ["a", "b"]}


def sums(count):
    return [{"id": f"c{n}", "input": f"Add {1000 + n} and 5000.", "expected": str(6000 + n)} for n in range(count)]


def adder(request):
    """Its answer is whatever the agent says that the tool gave."""
    said = json.dumps(request.messages)
    if not (result := re.search(r"sum=(\d+)", said)):
        a, b = map(int, re.search(r"Add (\d+) and (\d+)\.", said).groups())
        return say(calls=[("add", {"a": a, "b": b})])
    if "final_answer" in json.dumps(request.body["tools"]):
        return say(calls=[("final_answer", {"answer": result[1]})])
    return say(result[1])


ON_THE_SDK = f"""
import json
from openai import OpenAI

client = OpenAI()
TOOLS = [{{"type": "function", "function": {{"name": "add", "parameters": {ADD}}}}}]

def ask(messages):
    return client.chat.completions.create(model="gpt", messages=messages, tools=TOOLS).choices[0].message

def answer(question):
    messages = [{{"role": "system", "content": "Use the tool."}}, {{"role": "user", "content": question}}]
    try:
        while (reply := ask(messages)).tool_calls:
            messages.append(reply)
            for call in reply.tool_calls:
                total = sum(json.loads(call.function.arguments).values())
                messages.append({{"role": "tool", "tool_call_id": call.id, "content": f"sum={{total}}"}})
    except Exception:
        return "Sorry."
    return reply.content
"""

# It starts far sooner than an SDK does.
PLAIN_CLIENT = """
import json, os, urllib.request

def post(path="/chat/completions", url=None, token=None, **body):
    headers = {"Authorization": "Bearer " + (token or os.environ["OPENAI_API_KEY"])}
    request = urllib.request.Request((url or os.environ["OPENAI_BASE_URL"]) + path, json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)

def ask(text, system=None, **more):
    messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": text}]
    return post(messages=messages, **more)["choices"][0]["message"]["content"]
"""


def with_agent(project, source, settings="", **more):
    project.machine(code=PLAIN_CLIENT + source, settings=f"agent=answer, {settings}", **more)


def runs_of(project, machine="m"):
    return {
        one["case_id"]: project.json("show", one["id"])["run"] for one in project.json("runs", machine, "--limit", 100)
    }


def bill(model):
    """At the prices of the model `m`, in nanodollars."""
    return sum(1000 * usage["prompt_tokens"] + 2000 * usage["completion_tokens"] for _, usage in model.billed)
