"""What a fine-tune learned, and at what price."""

from statistics import fmean

from machine_api import formats
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import Terminal, styled
from machine_api.cli.views import comparisons
from machine_api.cli.views.shown import Shown
from machine_api.service.records import Job
from machine_core.improve.train.finetune import FinetuneReport
from machine_core.improve.train.job import TrainReport
from machine_core.records.text import plural

_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 40


def train(shell: Shell, job: Job, result: TrainReport | None, verbose: bool) -> Shown:
    if result is None:
        return comparisons.gate(shell, job, None, verbose)
    runs = [("runs used", f"{result.runs:,}")]
    if sampled := result.sampled:
        made = f"{plural(sampled.graded, 'run')} of {sampled.machine}"
        runs.insert(0, ("sampled", f"{made}, of which {sampled.passed:,} passed"))
    _show(shell.terminal, result.finetune, runs)
    shown = comparisons.gate(shell, job, result.gate, verbose)
    own = {"sampled": sampled, "runs": result.runs, "finetune": result.finetune}
    document = {**shown.document, **own, "checkpoint": result.finetune.checkpoint}
    return Shown(document, shown.refused, complete=result.gate.is_complete)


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
