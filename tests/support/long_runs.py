"""A machine that takes many steps in its sandbox, and a model that is always right about them."""

from tests.support.model_server import say

# Each step appends to a SQLite file and to a log. The first also makes every other kind of entry.
FIRST = """
mkdir -p empty deep/er && printf '\\377\\0' > deep/er/binary && chmod 751 deep/er/binary && ln deep/er/binary hard
ln -s deep/er link && ln -s /nowhere dangling && mkfifo pipe && touch "$(printf 'odd\\377\\nname')"
rm gone.txt && chmod 400 kept.txt && chmod 555 deep
"""
STEP = """
echo "$0" >> log
python -S -c 'import sqlite3, sys
with sqlite3.connect("db") as db:
    db.execute("CREATE TABLE IF NOT EXISTS steps (n)")
    db.execute("INSERT INTO steps VALUES (?)", sys.argv[1:])' "$0"
"""
LISTING = """
find . -printf '%p %y %m %l\\n' | sort; find . -type f -printf '%p %n\\n' | sort
find . -type f -print0 | sort -z | xargs -0 sha256sum
"""
TOOLS = f"""
@tool
def step(number: int, sandbox: Sandbox) -> str:
    script = ({FIRST!r} if number == 0 else "") + ({STEP!r} if number % 10 == 0 else 'echo "$0" >> log')
    return str(sandbox.exec("sh", ["-ec", script, str(number)]).exit_code)

@tool
def look(sandbox: Sandbox) -> str:
    return sandbox.exec("sh", ["-c", {LISTING!r}]).stdout
"""


def write_machine(project, cases, steps, settings=""):
    """A run passes if it took each step once, in order."""
    log = "".join(f"{number}\n" for number in range(steps))
    project.machine(
        code=TOOLS,
        evaluator=f'{{"log": check("log", lambda run: final_files(run).get("log") == {log!r})}}',
        settings=f"tools=[step, look], max_steps={steps + 2}, {settings}",
        cases=[{"input": f"m {number}", "files": {"kept.txt": "a", "gone.txt": "b"}} for number in range(cases)],
    )


def stepping(steps):
    """Its answer is all that the sandbox holds at the end."""

    def script(request):
        done = len(request.tool_results)
        if done < steps:
            return say(calls=[("step", {"number": done})])
        return say(calls=[("look", {})]) if done == steps else say(request.tool_results[-1])

    return script


def outputs(project, job):
    return [
        project.json("show", run["id"])["run"]["trajectory"][-1]["text"]
        for run in project.json("runs", "--job", job, "--limit", 1000)
    ]
