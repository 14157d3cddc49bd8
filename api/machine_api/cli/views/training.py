"""These views show what training learned, and at what price."""

from statistics import fmean
from typing import TYPE_CHECKING

from machine_api import formats
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import Shown, Terminal, styled
from machine_api.cli.views import comparisons
from machine_api.service.records import Job
from machine_core.improve.train.finetune import FinetuneReport, TrainPlan
from machine_core.improve.train.rl.curve import criteria_in
from machine_core.improve.train.rl.steps import RlReport
from machine_core.records.text import plural

if TYPE_CHECKING:  # Every command that starts a job imports this module.
    from machine_core.improve.train.job import TrainReport

_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 40


def train(shell: Shell, job: Job, result: "TrainReport | None", verbose: bool) -> Shown:
    if result is None:
        return comparisons.gate(shell, job, None, verbose)
    own: dict[str, object] = {"sampled": result.sampled, "runs": result.runs}
    if result.rl:
        _show_rl(shell.terminal, result.rl, verbose)
        own = {"rl": result.rl, "checkpoint": result.rl.checkpoint}
    elif result.finetune:
        runs = [("runs used", f"{result.runs:,}")]
        if sampled := result.sampled:
            made = f"{plural(sampled.graded, 'run')} of {sampled.machine}"
            runs.insert(0, ("sampled", f"{made}, of which {sampled.passed:,} passed"))
        _show(shell.terminal, result.finetune, runs)
        own |= {"finetune": result.finetune, "checkpoint": result.finetune.checkpoint}
    shown = comparisons.gate(shell, job, result.gate, verbose)
    return Shown({**shown.document, **own}, shown.refused, complete=result.gate.is_complete)


def plan(terminal: Terminal, planned: TrainPlan) -> None:
    costs = {"sampling and judges": planned.sampling_cost, "training": planned.training_cost}
    costs |= {"the gate": planned.gate_cost, "in all": planned.cost}
    terminal.facts([(name, formats.money(cost, unpriced=cost is None)) for name, cost in costs.items()])
    terminal.document({**planned.model_dump(), "cost": planned.cost})


def _show_rl(terminal: Terminal, report: RlReport, verbose: bool) -> None:
    how, steps = report.settings, report.steps
    terminal.heading(f"Reinforcement learning on {report.base_model}")
    validated = {one.weights.step: f"{one.reward:.3f}" for one in report.validations}
    names = criteria_in(steps)
    rows = [
        [
            f"{step.number:,}",
            f"{step.reward:.3f}",
            *(f"{step.criteria[name]:.3f}" if name in step.criteria else "–" for name in names),
            f"{step.length:,.0f}",
            formats.money(step.cost, unpriced=step.cost is None),
            validated.get(step.number, ""),
            step.best[:8],
            step.worst[:8],
        ]
        for step in steps
        if verbose or step.number in (1, len(steps), *validated)
    ]
    criteria = (f">{name}" for name in names)
    terminal.table([">step", ">reward", *criteria, ">tokens", ">cost", ">validation", "best run", "worst run"], rows)
    chosen = next(one for one in report.validations if one.weights.model == report.checkpoint)
    skipped, groups = sum(step.skipped for step in steps), sum(step.groups for step in steps)
    terminal.line("")
    terminal.facts(
        [
            ("training", f"{how.loss}, groups of {how.group_size}, rank {how.rank}, rate {how.learning_rate:g}"),
            ("skipped", f"{skipped:,} of {plural(groups, 'group')}, whose rollouts all had the same reward"),
            ("left out", f"{plural(sum(step.left_out for step in steps), 'rollout')} without a score"),
            ("chosen", f"step {chosen.weights.step:,}: validation {validated[0]} → {chosen.reward:.3f}"),
            ("checkpoint", report.checkpoint),
        ]
    )
    if report.stop:
        terminal.line(styled(f"It stopped after {len(steps):,} of {how.steps:,} steps. {report.stop}", "yellow"))
    if report.warning:
        terminal.line(styled(report.warning, "yellow"))


def finetune(shell: Shell, job: Job, result: FinetuneReport | None, verbose: bool) -> Shown:
    if result is None:
        return Shown()
    _show(shell.terminal, result, [])
    next_step = f"machine propose {job.machine or 'NAME'} --harness tinker --model {result.checkpoint}"
    shell.terminal.line(styled(f"To put it through the gate: {next_step}", "bold"))
    return Shown(result.model_dump())


def _show(terminal: Terminal, report: FinetuneReport, runs: list[tuple[str, str]]) -> None:
    how, losses = report.hyperparameters, report.losses
    left_out = f"; {report.too_long:,} more left out as too long" if report.too_long else ""
    terminal.heading(f"Fine-tune of {report.base_model}")
    terminal.facts(
        [
            *runs,
            ("replies", f"{report.replies:,}, written by {report.renderer}{left_out}"),
            (
                "training",
                f"{plural(how.epochs, 'epoch')}, batch {how.batch_size}, rank {how.rank}, rate {how.learning_rate:g}",
            ),
            ("tokens", f"{report.tokens:,} in {plural(report.steps, 'step')}"),
            ("loss", f"{losses[0]:.3f} {curve(losses)} {losses[-1]:.3f}"),
            ("cost", "unknown" if report.cost is None else formats.money(report.cost)),
            ("checkpoint", report.checkpoint),
        ]
    )


def curve(losses: list[float]) -> str:
    """A full bar is the highest loss, and none is 0."""
    width = -(-len(losses) // _MOST_BARS)
    means = [max(0.0, fmean(losses[start : start + width])) for start in range(0, len(losses), width)]
    return "".join(_BARS[round(mean / (max(means) or 1) * (len(_BARS) - 1))] for mean in means)
