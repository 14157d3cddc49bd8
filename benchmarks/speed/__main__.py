"""This prints each figure. Ratios are between measurements that were made together."""

import argparse
import json
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.speed.contestants import MACHINE, Bench, Model, Work
from benchmarks.speed.measuring import MIB, Cost, cpu_so_far, measure, medians
from benchmarks.speed.store_work import seconds_under_the_lock
from tests.support.servers import PostgreSQL
from tests.support.waiting import until

STANDARD = Work(cases=200, trials=5)
ONE = Work(1, 1)


def show(what: str, figure: float) -> None:
    print(f"{figure:8.3g}  {what}", flush=True)


@contextmanager
def bench_with(latency: float, most_in_flight: float = math.inf) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as folder, closing(Model(latency, most_in_flight)) as model:
        yield Bench(Path(folder), options.peers, model)


def in_turns(*runs: Callable[[], Cost]) -> list[Cost]:
    """Give each one's medians. They take turns, so that a busy minute falls on all alike."""
    rounds = [[run() for run in runs] for _ in range(options.repeats)]
    return list(map(medians, zip(*rounds, strict=True)))


def table_of(rounds: list[dict[str, tuple[Cost, Cost]]]) -> tuple[dict[str, float], dict[str, float]]:
    """Print each tool's medians, from its costs for one trial and for the standard work. Return wall time and CPU."""
    wall, cpu = {}, {}
    print(f"{'':20}{'wall':>8}{'start-up':>11}{'CPU per trial, net of start-up':>34}{'peak memory':>14}")
    for name in rounds[0]:
        start_up, whole = (medians(round[name][which] for round in rounds) for which in (0, 1))
        wall[name], cpu[name] = whole.wall, (whole.cpu - start_up.cpu) / (STANDARD.size - 1)
        print(f"{name:20}{whole.wall:6.1f} s{start_up.wall:9.1f} s{cpu[name] * 1000:31.1f} ms{whole.memory:10.0f} MiB")
    return wall, cpu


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

    wall, cpu = table_of(rounds)
    show("Inspect's wall time over ours", wall["Inspect"] / wall["machine, embedded"])
    show("1,000 judged trials, over the 4 s that the calls take", wall["machine, embedded"] / 4)
    show("pydantic-evals' wall time over ours", wall["pydantic-evals"] / wall["machine, embedded"])
    show("Our CPU per trial on Celery over Inspect's", cpu["machine, Celery"] / cpu["Inspect"])


def inspect_tasks() -> None:
    """One Inspect task, under `inspect eval` and on our workers."""

    def on_workers(count: int) -> tuple[Cost, Cost]:
        with bench_with(latency=0.5) as bench, bench.team(workers=count) as team:
            team.celery(Work(32, 1))  # the workers' imports
            return team.inspect_task(ONE), team.inspect_task(STANDARD)

    def alone() -> tuple[Cost, Cost]:
        with bench_with(latency=0.5) as bench:
            return bench.inspect(ONE), bench.inspect(STANDARD)

    turns = range(options.repeats)
    rounds = [{"inspect eval": alone(), "one worker": on_workers(1), "two workers": on_workers(2)} for _ in turns]
    wall, cpu = table_of(rounds)
    for name in ("one worker", "two workers"):
        show(f"Wall time on {name}, over that of inspect eval", wall[name] / wall["inspect eval"])
        show(f"CPU per sample on {name}, over that of inspect eval", cpu[name] / cpu["inspect eval"])


def steps() -> None:
    work = Work(cases=128, trials=1, steps=20, step_bytes=5_000)
    with bench_with(latency=0.25) as bench:
        ours, theirs = in_turns(partial(bench.embedded, work), partial(bench.inspect, work))
    print(f"machine: {ours}\nInspect: {theirs}")
    show("128 runs of 20 steps, over the 5.25 s that the calls take", ours.wall / 5.25)
    show("The same, Inspect's CPU over that of all our processes", theirs.cpu / ours.cpu)


def budget() -> None:
    work = Work(cases=100, trials=1, steps=2, step_bytes=200)
    with bench_with(latency=1) as bench:
        usual, unlimited = in_turns(
            partial(bench.with_defaults, work), partial(bench.with_defaults, work, "--budget=none")
        )
    print(f"The default budget: {usual}\nNo budget: {unlimited}")
    show(
        "100 runs of 3 calls of 1 s at $0.25 and $2 a million, the default budget over none",
        usual.wall / unlimited.wall,
    )


def processes() -> None:
    work = Work(cases=4_000, trials=5)
    with bench_with(latency=0) as bench:
        one, two = in_turns(*(partial(bench.embedded, work, f"--processes={count}") for count in (1, 2)))
    print(f"1 process: {one}\n2 processes: {two}")
    show("20,000 judged trials on an instant model, the speed of 2 processes over 1", one.wall / two.wall)


def serving() -> None:
    with bench_with(latency=5) as bench, bench.team(workers=1, processes=2) as team:
        team.celery(Work(8, 1))  # This makes the live version.
        team.team.project.json("budget", "set", 20, "--member", "admin", "--per", "day")
        team.live_requests(8)
        seconds = median(median(team.live_requests(200)) for _ in range(options.repeats))
    show("200 live requests at once under $20 a day, their median over the 5 s that a call takes", seconds / 5)


def congestion() -> None:
    latency, most, work, refused, used = 0.25, 20, Work(cases=1_000, trials=1), [], []
    with bench_with(latency, most) as bench:
        for _ in range(options.repeats):
            bench.new_store()
            bench.suite(work)
            calls = bench.model.calls()
            refused.append(bench.model.refused / (bench.model.refused + len(calls)))
            used.append(len(calls) * latency / (most * (max(calls) + latency - min(calls))))
    show("2,000 calls to a server that takes 20 at once, started at 256: the share refused", median(refused))
    show("The same, the share of its capacity used", median(used))


def long_runs() -> None:
    """As many steps on both sides, net of start-up."""
    works = ONE, Work(160, 1, 16, steps=20, step_bytes=10_000), Work(16, 1, 16, steps=200, step_bytes=10_000)
    with bench_with(latency=0.02) as bench:
        start_up, *costs = in_turns(*(partial(bench.embedded, work) for work in works))
    short, long = ((cost.cpu - start_up.cpu) / work.calls for cost, work in zip(costs, works[1:], strict=True))
    print(f"CPU per step: {short * 1000:.2f} ms at 20 steps of 10 kB, {long * 1000:.2f} ms at 200")
    show("CPU per step, at 200 steps over 20", long / short)

    with bench_with(latency=0.25) as bench:
        work = Work(cases=256, trials=1, steps=60, step_bytes=20_000)
        peak = medians(bench.embedded(work) for _ in range(options.repeats)).memory
    show("Peak MB, 256 runs of 60 steps of 20 kB", peak * MIB / 1e6)


def large_cases() -> None:
    def cases_file(count: int, size: int) -> Path:
        rows = ({"input": f"Line of case {n:05}.\n" * (size // 21), "expected": "42"} for n in range(count))
        with (path := bench.folder / "cases.jsonl").open("w") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
        return path

    def suite(path: Path, trials: int) -> tuple[Cost, int]:
        store = bench.new_store()
        cost = bench.suite(Work(1, trials), "--cases", str(path))
        return cost, sum(file.stat().st_size for file in store.glob("*.db*"))

    with bench_with(latency=0) as bench:
        path = cases_file(15_000, 10_000)
        peak = medians(suite(path, 1)[0] for _ in range(options.repeats)).memory
        show("Peak MB for a 150 MB JSON Lines file", peak * MIB / 1e6)
        path = cases_file(20, 1_000_000)
        once, often = (suite(path, trials)[1] for trials in (1, 10))
    print(f"Twenty 1 MB cases take {once / 1e6:.1f} MB of store at 1 trial, and {often / 1e6:.1f} MB at 10")
    show("The store, 10 trials over 1", often / once)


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
    show("--help over inspect --version", wall["machine --help"] / wall["inspect --version"])
    show("An echo suite over inspect --version", wall["an echo suite"] / wall["inspect --version"])


def slots() -> None:
    latency, work = 5, Work(cases=512, trials=8, in_flight=512)
    with bench_with(latency) as bench, bench.team(workers=2) as team:
        team.celery(Work(32, 1))
        team.suite(work)
        calls = bench.model.calls()
        busy = len(calls) * latency / (work.in_flight * (max(calls) + latency - min(calls)))
        show("Share of 512 slots busy, from the first call to the last reply", busy)

        submitted = team.suite(Work(cases=20_000, trials=5), "--detach")
        returned = time.time()
        show("Seconds to submit 100,000 trials", submitted.wall)
        show("Seconds more to the first call", min(until(bench.model.calls)) - returned)


def scale() -> None:
    with bench_with(latency=0.5) as bench:
        compare_sizes("embedded", bench.embedded, 300_000)


def team_scale() -> None:
    def on_a_new_team(work: Work) -> Cost:
        with bench.team(workers=2) as team:
            team.celery(Work(32, 1))
            return team.celery(work)

    with bench_with(latency=0.5) as bench:
        compare_sizes("on Celery", on_a_new_team, 100_000)


def compare_sizes(how: str, run: Callable[[Work], Cost], most: int) -> None:
    costs = {trials: run(Work(trials // 5, trials=5)) for trials in (10_000, most)}
    for trials, cost in costs.items():
        print(f"{trials:,} trials {how}: {cost}")
    small, large = costs.values()
    show(f"Time per trial {how}, {most:,} over 10,000", large.wall / most / (small.wall / 10_000))
    show(f"Peak memory {how}, {most:,} over 10,000", large.memory / small.memory)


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


EMBEDDED = (peers, steps, budget, processes, congestion, startup, long_runs, large_cases, scale)
PARTS = {part.__name__: part for part in (*EMBEDDED, inspect_tasks, serving, slots, team_scale, capacity)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"some of: {', '.join(PARTS)}")
parser.add_argument("--peers", type=Path, required=True, help="the folder with the peers' environments")
parser.add_argument("--repeats", type=int, default=3)
options = parser.parse_args()
for name in options.parts:
    print(f"\n## {name} ({os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start)", flush=True)
    PARTS[name]()
