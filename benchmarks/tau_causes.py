"""What `machine explain` finds, with no model, in tau-bench's recorded runs. See docs/how-to/explain.md.

Give it historical_trajectories/gpt-4o-airline.json from sierra-research/tau-bench (Yao et al. 2024, MIT licence).
Each conversation is replayed through the gateway. Exits with 1 unless the groups hold exactly the recorded failures.
"""

import json
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.model_server import ModelServer, say
from tests.support.project import Project

TRIALS = 4

CODE = """
    import json, os
    from openai import OpenAI

    RECORDED = {(one["task_id"], one["trial"]): one for one in json.load(open(%(file)r))}
    WRITES = ("book_", "cancel_", "update_", "send_")

    def next_trial(task):
        for trial in range(%(trials)d):
            try:
                os.mkdir(f"%(claims)s/{task}-{trial}")
                return trial
            except FileExistsError:
                pass

    def agent(task):
        trial, client = next_trial(int(task)), OpenAI()
        messages = RECORDED[int(task), trial]["traj"]
        for place in (place for place, message in enumerate(messages) if message["role"] == "assistant"):
            client.chat.completions.create(model="m", messages=messages[:place], user=f"{task} {trial} {place}")
        return f"Replayed {task} {trial}"

    def recorded(run):
        return RECORDED[tuple(map(int, run.output.split()[1:]))]

    def verdict(run):
        # This says all that tau-bench's own verdict says.
        one = recorded(run)
        if not (info := one["info"].get("reward_info")):
            return Score(0, "The conversation did not end.")
        lacking = [text for text, is_said in info["info"].get("outputs", {}).items() if not is_said]
        reason = f"The replies lack {lacking}." if lacking else "The database is not as it should be."
        return Score(one["reward"], reason)

    def actions(run):
        # This keeps tau-bench's score, and names the first action in which the run differs from the task's.
        one = recorded(run)
        calls = [call["function"] for message in one["traj"] for call in message.get("tool_calls") or ()]
        results = [message["content"] for message in one["traj"] if message["role"] == "tool"]
        worked = (call for call, result in zip(calls, results) if not result.startswith("Error"))
        made = [(call["name"], json.loads(call["arguments"])) for call in worked if call["name"].startswith(WRITES)]
        due = [(act["name"], act["kwargs"]) for act in one["info"]["task"]["actions"] if act["name"].startswith(WRITES)]
        missing, extra = [act for act in due if act not in made], [act for act in made if act not in due]
        if one["reward"] or not (missing or extra):
            return verdict(run)
        if not missing:
            return Score(0, f"Called {extra[0][0]}, which the task does not call for: {list(extra[0][1].values())[:1]}")
        how = "Gave wrong arguments to" if missing[0][0] in dict(extra) else "Never called"
        return Score(0, f"{how} {missing[0][0]}: {list(missing[0][1].values())[:1]}")
"""


def main(file: Path) -> int:
    recorded = {(one["task_id"], one["trial"]): one for one in json.loads(file.read_text())}

    def replay(request):
        task, trial, place = map(int, request.body["user"].split())
        message = recorded[task, trial]["traj"][place]
        reply = say(message["content"] or "", finish="tool_calls" if message.get("tool_calls") else "stop")
        reply.body["choices"][0]["message"]["tool_calls"] = message.get("tool_calls")
        return reply

    for name in [name for name in os.environ if name.startswith(("MACHINE_", "OPENAI_"))]:
        del os.environ[name]
    server = ModelServer()
    server.script = replay
    with tempfile.TemporaryDirectory() as folder, closing(Project(Path(folder), server.url)) as project:
        (claims := Path(folder, "claims")).mkdir()
        code = CODE % {"file": str(file.resolve()), "claims": claims, "trials": TRIALS}
        cases = [{"id": str(task), "input": str(task)} for task in sorted({task for task, _ in recorded})]
        project.machine(code=code, evaluator='{"task": check("task", verdict)}', settings="agent=agent", cases=cases)
        suite = project.json("suite", "m", "--trials", TRIALS, "--budget", 100, "--concurrency", 4)["job"]
        project.edit("machines/m/machine.py", '"task", verdict', '"task", actions')
        jobs = [suite, project.json("grade", "--job", suite)["job"]]
        for job in jobs:
            print(project("explain", job).out)
        grouped = [sum(group["runs"] for group in project.json("explain", job)["groups"]) for job in jobs]
    return grouped != [sum(not one["reward"] for one in recorded.values())] * len(jobs)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
