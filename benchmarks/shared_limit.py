"""How much a small job is slowed by another member's large one under one rate limit. See docs/how-to/team.md.

Exits with 1 if it takes twice as long as it does alone.
"""

import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from tests.support.model_server import ModelServer
from tests.support.project import Project
from tests.support.servers import PostgreSQL, Redis
from tests.support.team import Team

CALL_SECONDS, IN_FLIGHT, REPEATS = 1, 4, 5


def seconds_for_small(project: Project, member: dict[str, str], after: float) -> float:
    time.sleep(after)
    started = time.monotonic()
    assert project.spawn("suite", "small", "--budget", 100, **member).wait() == 0
    return time.monotonic() - started


def main() -> int:
    with ExitStack() as stack:
        folder, model = stack.enter_context(tempfile.TemporaryDirectory()), stack.enter_context(ModelServer())
        postgres, redis = (stack.enter_context(closing(server())) for server in (PostgreSQL, Redis))
        project = stack.enter_context(closing(Project(Path(folder) / "project", model.url)))
        team = stack.enter_context(closing(Team(project, postgres.new_database(), redis)))
        for name, cases in {"big": 192, "small": 4}.items():
            project.machine(name, cases=cases, settings="max_output_tokens=100")
        project.json("rate-limit", "set", "openai", "--in-flight", IN_FLIGHT)
        team.start_workers(2)
        ada, ben = team.member("ada"), team.member("ben")
        model.latency = CALL_SECONDS

        alone = median(seconds_for_small(project, ben, 0) for _ in range(REPEATS))
        big = project.json("suite", "big", "--budget", 100, "--detach", **ada)["job"]
        behind = median(seconds_for_small(project, ben, 3 + n / REPEATS) for n in range(REPEATS))
        assert project.json("status", big)["status"] == "running"
        project.json("watch", big)
        seconds = project.json("status", big)["seconds_worked"]

    least = (192 + 4 * REPEATS) * CALL_SECONDS / IN_FLIGHT
    print(f"The small job took {alone:.1f} s alone and {behind:.1f} s behind the large one: {behind / alone:.2f}×.")
    print(f"The limit was {least / seconds:.0%} used while the large one ran.")
    return int(behind >= 2 * alone)


if __name__ == "__main__":
    sys.exit(main())
