"""Prints each figure beside its target. Ratios are between measurements made together."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

from benchmarks.speed.contestants import MACHINE, Bench, Model, Work
from benchmarks.speed.measuring import Cost, cpu_so_far, measure, medians
from benchmarks.speed.store_work import seconds_under_the_lock
from tests.support.servers import PostgreSQL
from tests.support.waiting import until

STANDARD = Work(cases=200, trials=5)
ONE = Work(1, 1)


def target(what: str, figure: float, *, at_least: float | None = None, at_most: float | None = None) -> None:
    is_met = figure >= at_least if at_least else at_most is not None and figure <= at_most
    wanted = f"at least {at_least:.3g}" if at_least else f"at most {at_most:.3g}"
    print(f"{'met   ' if is_met else 'MISSED'} {what}: {figure:.3g} (target {wanted})", flush=True)


@contextmanager
def bench_with(latency: float) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as folder, closing(Model(latency)) as model:
        yield Bench(Path(folder), options.peers, model)


def peers() -> None:
    with bench_with(latency=0.5) as bench, bench.team(workers=2) as team:
        team.celery(Work(32, 1))  # the workers' imports
        tools: dict[str, Callable[[Work], Cost]] = {
            "machine, embedded": bench.embedded,
            "machine, Celery": team.celery,
            "Inspect": bench.inspect,
            "pydantic-evals": bench.pydantic_evals,
        }
        # In turns, so that a busy minute falls on all alike.
        rounds = [{name: (run(ONE), run(STANDARD)) for name, run in tools.items()} for _ in range(options.repeats)]

    wall, cpu = {}, {}
    print(f"{'':20}{'wall':>8}{'CPU per trial, net of start-up':>34}{'peak memory':>14}")
    for name in tools:
        start_up, whole = (medians(round[name][which] for round in rounds) for which in (0, 1))
        wall[name], cpu[name] = whole.wall, (whole.cpu - start_up.cpu) / (STANDARD.size - 1)
        print(f"{name:20}{whole.wall:6.1f} s{cpu[name] * 1000:31.1f} ms{whole.memory:10.0f} MiB")
    target("Inspect's wall time over ours", wall["Inspect"] / wall["machine, embedded"], at_least=5)
    target("pydantic-evals' wall time over ours", wall["pydantic-evals"] / wall["machine, embedded"], at_least=3)
    target("Our CPU per trial on Celery over Inspect's", cpu["machine, Celery"] / cpu["Inspect"], at_most=1 / 3)


def startup() -> None:
    with bench_with(latency=0) as bench:
        commands: dict[str, Callable[[], Cost]] = {
            "inspect --version": lambda: measure([options.peers / "inspect/bin/inspect", "--version"], bench.folder),
            "machine --help": lambda: measure([MACHINE, "--help"], bench.folder),
            "an echo suite": lambda: bench.suite(Work(8, 1), "--harness", "echo"),
        }
        _, *rounds = [{name: run() for name, run in commands.items()} for _ in range(options.repeats + 1)]
    wall = {name: medians(round[name] for round in rounds).wall for name in commands}
    print(", ".join(f"{name} {seconds:.2f} s" for name, seconds in wall.items()))
    target("--help over inspect --version", wall["machine --help"] / wall["inspect --version"], at_most=0.1)
    target("An echo suite over inspect --version", wall["an echo suite"] / wall["inspect --version"], at_most=0.5)


def slots() -> None:
    latency, work = 5, Work(cases=512, trials=8, in_flight=512)
    with bench_with(latency) as bench, bench.team(workers=2) as team:
        team.celery(Work(32, 1))
        team.suite(work)
        calls = bench.model.calls()
        busy = len(calls) * latency / (work.in_flight * (max(calls) + latency - min(calls)))
        target("Share of 512 slots busy, from the first call to the last reply", busy, at_least=0.9)

        submitted = team.suite(Work(cases=20_000, trials=5), "--detach")
        returned = time.time()
        target("Seconds to submit 100,000 trials", submitted.wall, at_most=5)
        target("Seconds more to the first call", min(until(bench.model.calls)) - returned, at_most=2)


def scale() -> None:
    with bench_with(latency=0.5) as bench:
        compare_sizes("embedded", bench.embedded)


def team_scale() -> None:
    def on_a_new_team(work: Work) -> Cost:
        with bench.team(workers=2) as team:
            team.celery(Work(32, 1))
            return team.celery(work)

    with bench_with(latency=0.5) as bench:
        compare_sizes("on Celery", on_a_new_team)


def compare_sizes(how: str, run: Callable[[Work], Cost]) -> None:
    small, large = (run(Work(cases, trials=5)) for cases in (2_000, 20_000))
    for trials, cost in (("10,000", small), ("100,000", large)):
        print(f"{trials} trials {how}: {cost.wall:.0f} s, {cost.cpu:.0f} s of CPU, {cost.memory:.0f} MiB")
    target(f"Time per trial {how}, 100,000 over 10,000", large.wall / small.wall / 10, at_most=1.2)
    target(f"Peak memory {how}, 100,000 over 10,000", large.memory / small.memory, at_most=1.5)


def capacity() -> None:
    """What a trial takes of each thing that a team shares."""
    work = Work(cases=2_000, trials=5, in_flight=512)
    with bench_with(latency=0.5) as bench, bench.team(workers=2) as team:
        team.celery(Work(32, 1))
        cpu, size = {name: cpu_so_far(pids) for name, pids in team.servers.items()}, team.store_bytes()
        wall = team.celery(work).wall
        print(f"{work.size / wall:.0f} trials a second, {(team.store_bytes() - size) / work.size:,.0f} bytes each")
        for name, pids in team.servers.items():
            print(f"CPU of {name}: {(cpu_so_far(pids) - cpu[name]) / work.size * 1000:.2f} ms a trial")
    with closing(PostgreSQL(on_disk=True)) as postgres:
        for group, trials in ((1, 200), (10, 2_000), (100, 5_000)):
            held = median(
                seconds_under_the_lock(postgres.new_database(), group, trials) for _ in range(options.repeats)
            )
            print(f"The writers' lock, in groups of {group}: {held * 1000:.2f} ms a trial")


PARTS = {part.__name__: part for part in (peers, startup, slots, scale, team_scale, capacity)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"some of: {', '.join(PARTS)}")
parser.add_argument("--peers", type=Path, required=True, help="the folder with the peers' environments")
parser.add_argument("--repeats", type=int, default=3)
options = parser.parse_args()
for name in options.parts:
    print(f"\n## {name} ({os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start)", flush=True)
    PARTS[name]()
