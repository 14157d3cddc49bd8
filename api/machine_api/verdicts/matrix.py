"""These sentences say which cell of a matrix is the best, and how far to trust that."""

from collections.abc import Sequence

from machine_api import formats
from machine_api.verdicts import OF_ECHO, OF_NOTHING, Conclusion, is_unfinished
from machine_core.jobs.matrix import CellResult, MatrixReport, why_unranked
from machine_core.models.registry import is_placeholder

_MOST_NAMED = 3


def of_matrix(table: MatrixReport) -> Conclusion:
    if unranked := why_unranked(table.cells):
        return Conclusion("unscored", "It has no ranking", unranked)
    if not (best := next((cell for cell in table.cells if cell.is_best), None)) or best.report.mean is None:
        return OF_NOTHING
    if is_placeholder(best.report.harness):
        return OF_ECHO
    others = [cell for cell in table.cells if cell is not best]
    behind = [cell for cell in others if cell.from_best and cell.from_best.has_dropped]
    level = [cell for cell in others if cell.from_best and not cell.from_best.has_dropped]
    sentence = f"{best.key} scores {formats.with_error(best.report.mean, best.report.stderr)}."
    sentence += f" It is ahead of {_named(behind)} by more than chance explains." * bool(behind)
    sentence += f" Chance could explain any lead over {_named(level)}." * bool(level)
    priced = {cell.key: cell.cost_per_run for cell in (best, *level) if cell.cost_per_run is not None}
    if best.key in priced and (cheapest := min(priced, key=priced.__getitem__)) != best.key:
        costs = [formats.money(round(priced[key])) for key in (cheapest, best.key)]
        sentence += f" {cheapest} costs {costs[0]} a run, against {costs[1]}."
    # A race ends as soon as one cell is left, which then has not made every run.
    is_won = table.is_race and all(cell.dropped_after for cell in others)
    if not all(cell.report.is_complete and (is_won or not is_unfinished(cell.report)) for cell in table.cells):
        return Conclusion("paused", "Unfinished: not every run is graded", f"So far, {sentence}")
    if len(behind) == len(others):
        return Conclusion("better", f"{best.key} is the best of {len(table.cells)}", sentence)
    return Conclusion("inconclusive", "No one cell is clearly the best", sentence)


def _named(cells: Sequence[CellResult]) -> str:
    if len(cells) > _MOST_NAMED:
        return f"{len(cells)} cells"
    return " and ".join(filter(None, (", ".join(cell.key for cell in cells[:-1]), *(cell.key for cell in cells[-1:]))))
