"""What it costs to find the best of four models on MMLU-Pro, each way. See docs/reasons/performance.md.

The command line runs against a replay of recorded replies, which MACHINE_TEST_DATA must hold. Exits with 1 if a way
names the wrong model or is too dear, or if the ledger differs from the replay's own bill.
"""

import argparse
import math
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import fmean, quantiles
from typing import NamedTuple

import pytest

from benchmarks.stopping_simulation import Suite, print_header, print_row, race
from machine_core.stats.order import Order
from machine_core.stats.stopping import ERROR_RATE
from tests.support import mmlu_pro
from tests.support.all_formats import KEY
from tests.support.batch_services import BatchServer
from tests.support.mmlu_pro import BEST, RATES
from tests.support.project import Project
from tests.support.services import point_at

MOST_RUNS = 0.35


class Way(NamedTuple):
    """Its limits are shares of the plain matrix's."""

    options: tuple[str, ...]
    most_runs: float = 1
    most_cost: float = 1


WAYS = [Way(()), Way(("--race",), MOST_RUNS, 0.5), Way(("--race", "--tier", "batch"), MOST_RUNS, 0.25)]


class Bill(NamedTuple):
    cells: list[dict]
    runs: int
    dollars: float
    is_exact: bool


def run_matrix(rows: list[dict], way: Way) -> Bill:
    with (
        tempfile.TemporaryDirectory() as folder,
        BatchServer() as server,
        pytest.MonkeyPatch.context() as patch,
        closing(Project(Path(folder))) as project,
    ):
        for name in [name for name in os.environ if name.startswith(("MACHINE_", "OPENAI_"))]:
            patch.delenv(name)
        patch.setenv("MACHINE_PROCESSES", "0")  # A worker process would not know the replay's address.
        point_at(server, patch)
        patch.setenv("OPENAI_API_KEY", KEY)
        server.script = mmlu_pro.replay(rows)
        project.write("machine.toml", f'project = "savings"\n[defaults]\nharness = "openai"\n{mmlu_pro.PRICES}')
        cases = ("--cases", project.write("cases.json", mmlu_pro.cases(rows)), "--input-template", mmlu_pro.TEMPLATE)
        models = (f"--model={model}" for model in RATES)
        done = project.json("matrix", *cases, "--grader=choice", *models, "--trials=1", "--budget=100", *way.options)
        totals = project.json("ledger", "--by", "model")["totals"]
        calls, dollars = (sum(total[name] for total in totals) for name in ("calls", "spent_usd"))
        is_exact = calls == len(server.billed) and math.isclose(dollars, mmlu_pro.bill(server.billed), rel_tol=1e-6)
        return Bill(done["cells"], calls, dollars, is_exact)


def check_bills(rows: list[dict]) -> bool:
    print_header(
        f"{len(RATES)} models on {len(rows):,} questions", "matrix", "Best", "Runs", "Bill", "Of the plain bill"
    )
    is_kept, plain = True, None
    for way in WAYS:
        bill = run_matrix(rows, way)
        plain, best = plain or bill, bill.cells[0]["key"]
        runs, cost = bill.runs / plain.runs, bill.dollars / plain.dollars
        name = " ".join(way.options) or "plain"
        print_row(name, best, f"{bill.runs:,} ({runs:.0%})", f"${bill.dollars:.2f}", f"{cost:.0%}")
        is_clear = all(cell["dropped_after"] or cell["from_best"]["is_significant"] for cell in bill.cells[1:])
        is_kept &= best == BEST and is_clear and bill.is_exact and runs <= way.most_runs and cost <= way.most_cost
    return is_kept


def check_other_orders(rows: list[dict], seeds: int) -> bool:
    """The verdicts are those of the data set's own script, by which the first two models are closer than by ours."""
    verdicts = {model: [float(row["recorded"][model]["read_as"] == row["answer"]) for row in rows] for model in RATES}
    shares, losses = [], 0
    for order in (Order(len(rows), seed) for seed in range(seeds)):
        in_order = {model: [scores[order.case_at(at)] for at in range(len(rows))] for model, scores in verdicts.items()}
        left, runs = race(
            {model: Suite(scores.__getitem__, len(rows)) for model, scores in in_order.items()}, len(rows)
        )
        shares.append(runs / len(rows) / len(RATES))
        losses += BEST not in left
    first, *_, last = quantiles(shares, n=10)
    print_header(f"The race in {seeds:,} orders", "Loses the best", "Runs", "In 8 orders of 10")
    print_row(losses, f"{fmean(shares):.0%}", f"{first:.0%} to {last:.0%}")
    return losses <= ERROR_RATE * seeds and fmean(shares) <= MOST_RUNS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=500, help="how many other orders to race in")
    seeds = parser.parse_args().seeds
    if seeds < 2 or not (data := os.environ.get("MACHINE_TEST_DATA")):
        parser.error("give --seeds of 2 or more, and set MACHINE_TEST_DATA to the folder of recorded replies")
    rows = mmlu_pro.recorded(Path(data))
    checks = [check_bills(rows), check_other_orders(rows, seeds)]
    print("\nPassed." if all(checks) else "\nFAILED.")
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
