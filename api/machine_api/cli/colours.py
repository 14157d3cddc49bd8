"""Scores and statuses are shown in colour."""

from rich.text import Text

from machine_api import formats
from machine_api.cli.terminal import styled
from machine_core.jobs.report import RunSummary
from machine_core.records.text import shown_score

UNSCALED = styled(formats.UNSCALED, "dim")

_STATUS_STYLES = {"done": "green", "graded": "green", "running": "cyan", "failed": "red", "errored": "red"}


def score(value: float | None) -> Text:
    if value is None:
        return styled("–", "dim")
    return styled(shown_score(value), "green" if value == 1 else "red" if value < 0.5 else "yellow")


def status(name: str) -> Text:
    return styled(name, _STATUS_STYLES.get(name, "yellow"))


def run_score(run: RunSummary) -> Text:
    return UNSCALED if run.unscaled else score(run.score)
