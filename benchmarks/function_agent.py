"""Our CPU for one trial of a function agent, beside our own loop's: python -m benchmarks.function_agent

Each trial is one model call and one check. It counts the command and the agent's processes, once all have started.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import urllib3

from benchmarks.speed.measuring import cpu_so_far
from tests.support.waiting import accepts, free_port, until

TRIALS, IN_FLIGHT = 900, 8

# The client is a few lines of the standard library, so that the agent's own process adds next to nothing of its own.
MACHINE = """\
import http.client, json, os
from machine_core import Criterion, check, define_machine

def answer(question):
    connection = http.client.HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
    body = json.dumps({{"messages": [{{"role": "user", "content": question}}]}})
    headers = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}}
    connection.request("POST", "/v1/chat/completions", body, headers)
    return json.load(connection.getresponse())["choices"][0]["message"]["content"]

machine = define_machine(
    name="{name}", intent="Answer.", instructions="Answer.", model="bench", agent={agent},
    rubric={{"right": Criterion("It is right.")}},
    evaluator={{"right": check("right", lambda run: "42" in run.output)}},
)
"""


def milliseconds_a_trial(root: Path, port: int, name: str, agent: str) -> float:
    (folder := root / "machines" / name).mkdir(parents=True)
    (folder / "machine.py").write_text(MACHINE.format(name=name, agent=agent))
    (folder / "cases.json").write_text(json.dumps([f"Question {number}?" for number in range(TRIALS)]))
    suite = [sys.executable, "-m", "machine_api.cli", "suite", name, f"--concurrency={IN_FLIGHT}", "--min-pass-rate=1"]
    calls, marks = 0, []
    with subprocess.Popen(suite, cwd=root, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            calls += len(urllib3.request("GET", f"http://127.0.0.1:{port}/stats").json()["began"])
            if TRIALS / 2 < calls < TRIALS:
                marks.append((calls, cpu_so_far([process.pid])))
            time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"The suite of {name} failed.")
    (first, before), (last, after) = marks[0], marks[-1]
    return 1000 * (after - before) / (last - first)


def main() -> None:
    port = free_port()
    server = [sys.executable, str(Path(__file__).parent / "speed/model_server.py"), str(port), "0", "inf"]
    with subprocess.Popen(server) as model, tempfile.TemporaryDirectory() as folder:
        try:
            until(lambda: accepts(port))
            defaults = f'[defaults]\nbase_url = "http://127.0.0.1:{port}/v1"\ntrials = 1\n'
            (Path(folder) / "machine.toml").write_text(f"{defaults}[prices.bench]\ninput = 1\noutput = 2\n")
            ours = milliseconds_a_trial(Path(folder), port, "loop", "None")
            theirs = milliseconds_a_trial(Path(folder), port, "function", "answer")
        finally:
            model.terminate()
    print(f"CPU a trial: our loop {ours:.1f} ms, a function agent {theirs:.1f} ms ({theirs / ours:.1f} times)")


if __name__ == "__main__":
    main()
