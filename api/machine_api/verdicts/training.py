"""These sentences say what training learned, and how it was set up."""

from machine_api.verdicts import Conclusion
from machine_core.improve.train.finetune import FinetuneReport
from machine_core.improve.train.rl.steps import RlReport
from machine_core.records.text import plural


def of_rl(report: RlReport, *, has_ended: bool = True) -> Conclusion | None:
    """The reward may have peaked early, so the headline is the checkpoint that validated best."""
    if not (chosen := report.chosen):
        return None
    first, last = report.validations[0], report.validations[-1]
    choice = f"{'It chose' if has_ended else 'So far, the best is'} the checkpoint of step {chosen.weights.step:,}"
    headline = f"{choice}, with a validation score of {chosen.reward:.3f}"
    sentence = f"The model started at {first.reward:.3f}"
    if last.reward < chosen.reward:
        sentence += f", and after its peak it fell to {last.reward:.3f} by step {last.weights.step:,}"
    sentence += ". The best of several validations runs high, so only the gate measures the gain."
    return Conclusion("measured" if chosen.reward > first.reward else "inconclusive", headline, sentence)


def rl_facts(report: RlReport) -> list[tuple[str, str]]:
    how, steps = report.settings, report.steps
    skipped, groups = sum(step.skipped for step in steps), sum(step.groups for step in steps)
    size = f"{plural(how.cases_per_step, 'case')} a step, groups of {how.group_size}"
    return [
        *(("started from", first.weights.model) for first in report.validations[:1]),
        ("training", f"{how.loss}, {size}, rank {how.rank}, rate {how.learning_rate:g}"),
        ("skipped", f"{skipped:,} of {plural(groups, 'group')}, whose rollouts all had the same reward"),
        ("left out", f"{plural(sum(step.left_out for step in steps), 'rollout')} without a score"),
    ]


def rl_notes(report: RlReport) -> list[str]:
    stop = report.stop and f"It stopped after {len(report.steps):,} of {report.settings.steps:,} steps. {report.stop}"
    return list(filter(None, (stop, report.warning)))


def finetune_facts(report: FinetuneReport) -> list[tuple[str, str]]:
    how = report.hyperparameters
    passes = f"{plural(how.epochs, 'epoch')}, batch {how.batch_size}"
    left_out = f"; {report.too_long:,} more left out as too long" * bool(report.too_long)
    return [
        ("replies", f"{report.replies:,}, written by {report.renderer}{left_out}"),
        ("training", f"{passes}, rank {how.rank}, rate {how.learning_rate:g}"),
        ("tokens", f"{report.tokens:,} in {plural(report.steps, 'step')}"),
    ]
