"""These views show what training learned, and at what price."""

from statistics import fmean

from machine_api import formats
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import Shown, Terminal, styled
from machine_api.cli.views import comparisons
from machine_api.cli.views.outcome import say_verdict
from machine_api.service.records import Job
from machine_api.verdicts.training import finetune_facts, of_rl, rl_facts, rl_notes
from machine_core.improve.train.finetune import FinetuneReport, TrainPlan
from machine_core.improve.train.job import TrainReport
from machine_core.improve.train.rl.curve import criteria_in
from machine_core.improve.train.rl.steps import RlReport
from machine_core.records.text import plural

_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 40


def train(shell: Shell, job: Job, result: TrainReport | None, verbose: bool) -> Shown:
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
    steps = report.steps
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
    terminal.line("")
    terminal.facts([*rl_facts(report), ("checkpoint", report.checkpoint)])
    for note in rl_notes(report):
        terminal.line(styled(note, "yellow"))
    if verdict := of_rl(report):
        say_verdict(terminal, verdict)


def finetune(shell: Shell, job: Job, result: FinetuneReport | None, verbose: bool) -> Shown:
    if result is None:
        return Shown()
    _show(shell.terminal, result, [])
    next_step = f"machine propose {job.machine or 'NAME'} --harness tinker --model {result.checkpoint}"
    shell.terminal.line(styled(f"To put it through the gate: {next_step}", "bold"))
    return Shown(result.model_dump())


def _show(terminal: Terminal, report: FinetuneReport, runs: list[tuple[str, str]]) -> None:
    losses = report.losses
    terminal.heading(f"Fine-tune of {report.base_model}")
    terminal.facts(
        [
            *runs,
            *finetune_facts(report),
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
