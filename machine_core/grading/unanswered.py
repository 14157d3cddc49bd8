"""What a run scores when it crashed, or gave no answer."""

from dataclasses import replace

from machine_core.definition.grader import Grader, Grading, Score
from machine_core.definition.rubric import Criterion

_NO_CHANGES: dict[str, object] = {"file_changes": {}, "sandbox_changes": None, "step_changes": [], "patch": ""}


def forfeit(graders: list[tuple[Criterion, Grader]], grading: Grading) -> Score | None:
    """Return the zero that such a run gets on every criterion, or None if the run is to be graded.

    No grader is asked, because many are content with silence: an empty reply is short, and leaks no card number.
    """
    run = grading.run
    if run.stop_reason == "loop_failed":
        return Score(0, "The agent crashed.")
    if run.has_answer:
        return None
    has_changed_files = run.file_changes or run.sandbox_changes or any(run.step_changes)
    if has_changed_files and any(_grades_files(criterion, grader, grading) for criterion, grader in graders):
        return None
    why = "its reply is empty" if run.stop_reason == "finished" else f"it stopped as {run.stop_reason}"
    return Score(0, f"The run gave no answer: {why}.")


def _grades_files(criterion: Criterion, grader: Grader, grading: Grading) -> bool:
    """Tests do. A check does if it would score the run otherwise without the changes that it made to its files."""
    if grader.summary.is_paid:
        return False
    if grader.summary.runs_commands:
        return True

    def score(grading: Grading) -> float | None:
        try:
            return grader.grade(criterion, grading).value
        except (Exception, SystemExit):  # It may well look for a file that is not there.
            return None

    return score(grading) != score(replace(grading, run=grading.run.model_copy(update=_NO_CHANGES)))
