"""A sheet has a row for each drawn run, with all that a person needs to judge it, and never the grader's verdict."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from machine_api.service.labels import MOST_LABELS, Label
from machine_core.cases.columns import Columns, Layout
from machine_core.cases.decoding import read_bytes, read_text, text_in_pieces
from machine_core.cases.nodes import CaseFileError, Node, quoted, reported
from machine_core.cases.tables import table_cases
from machine_core.cases.template import folded
from machine_core.cases.workbooks import workbook_cases
from machine_core.grading.material import work_of
from machine_core.records.errors import MachineError, TooLarge
from machine_core.records.run import Run
from machine_core.records.text import as_given, as_text, write_csv

# A program that takes the byte-order mark for text spoils the first name, so that column is one that nothing reads.
_COLUMNS = ("row", "case", "input", "steps", "reply", "expected", "criterion", "description", "label", "run")
_NEEDED = ("run", "criterion", "label")
_RUN = "run-"  # Without it, a spreadsheet takes an id such as 12e4567890123456 for a number.
_LONGEST_CELL = 30_000  # Excel spills a cell of over 32,767 characters into new rows.
_VERDICTS = {
    **dict.fromkeys(("yes", "y", "good", "pass", "passed", "true", "correct", "1", "1.0", "1,0", "1.00", "1,00"), True),
    **dict.fromkeys(
        ("no", "n", "bad", "fail", "failed", "false", "incorrect", "0", "0.0", "0,0", "0.00", "0,00"), False
    ),
}


class FilledSheet(NamedTuple):
    labels: list[Label]
    blank: int


def write(path: Path, runs: Iterable[Run], criterion: str, description: str) -> None:
    """The byte-order mark tells Excel that the text is UTF-8."""
    asked = {"criterion": criterion, "description": description}
    rows = [{"row": number, **_cells(run), **asked} for number, run in enumerate(runs, 1)]
    columns = [name for name in _COLUMNS if name != "steps" or any(row["steps"] for row in rows)]
    with path.open("x", encoding="utf-8-sig", newline="") as file:
        write_csv(file, columns, rows)


def _cells(run: Run) -> dict[str, str]:
    expected = "" if run.expected is None else as_text(run.expected)
    texts = {"input": run.input, "steps": _steps(run), "reply": run.output, "expected": expected}
    return {"case": run.case_id or "", "run": _RUN + run.id} | {name: _fitted(text) for name, text in texts.items()}


def _steps(run: Run) -> str:
    """Give what a judge would see, and the changes to files, if that is more than an input and its reply."""
    parts = work_of(run)
    is_plain = parts == [("user", run.input), ("agent-reply", run.output)]
    return "" if is_plain else "\n".join(f"[{label}] {text}" for label, text in parts)


def _fitted(text: str) -> str:
    if len(text.encode("utf-16-le", "replace")) // 2 <= _LONGEST_CELL:  # Excel counts an emoji twice.
        return text
    end = _LONGEST_CELL // (2 if text.isascii() else 4)
    return f"{text[:end]}\n[The middle is left out. The dashboard's Review page shows more.]\n{text[-end:]}"


class _SheetColumns(Columns):
    """A table's header is found by its input and its expected answer. Here those are the run and the label."""

    def __init__(self) -> None:
        super().__init__(input_field="run", expected_field="label")

    def layout(self, names: tuple[str, ...], line: int | None = None) -> Layout:
        for needed in _NEEDED:
            if list(map(folded, names)).count(needed) != 1:
                problem = f"one column must be named {quoted(needed)}, and there are {quoted(*names)}"
                raise CaseFileError(f"{problem}. Keep the header that `machine labels sample` wrote.", line)
        return {}, {}, list(names)


def read(path: Path) -> FilledSheet:
    labels, blank = dict[tuple[str, str], Label](), 0
    with reported(path):
        for row, line, _ in _rows(path):
            if not (label := _label(row, line)):
                blank += 1
            elif (first := labels.setdefault((label.run, label.criterion), label)).passed != label.passed:
                raise CaseFileError(f"line {first.line} gives this run the opposite label. Keep one of them.", line)
            if len(labels) > MOST_LABELS:
                raise CaseFileError(f"there are over {MOST_LABELS:,} labels. Split the sheet.", line, TooLarge)
    return FilledSheet(list(labels.values()), blank)


def _rows(path: Path) -> Iterable[Node]:
    if path.suffix.lower() == ".xlsx":
        return workbook_cases(read_bytes(path), _SheetColumns())
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise CaseFileError("save the sheet as .csv, .tsv or .xlsx.")
    return table_cases(iter([_text(path)]), _SheetColumns(), ",;\t|")


def _text(path: Path) -> str:
    """Excel's plain CSV is in a local encoding. Ids and labels are ASCII, so it does not matter which."""
    try:
        return read_text(path)
    except MachineError:
        with suppress(MachineError):
            return "".join(text_in_pieces(path, "latin-1"))
        raise


def _label(row: dict[str, Any], line: int) -> Label | None:
    cells = {folded(name): (cell or "").strip() for name, cell in row.items()}
    if not (said := cells["label"]):
        return None
    if (passed := _VERDICTS.get(said.casefold())) is None:
        which = f" of case {quoted(cells['case'])}" if cells.get("case") else ""
        raise CaseFileError(f"the label {quoted(said)}{which} is unclear. Write yes or no, or leave it empty.", line)
    run, criterion = cells["run"].lower().removeprefix(_RUN), as_given(cells["criterion"])
    if not (0 < len(run) <= 64 and 0 < len(criterion) <= 1000):
        raise CaseFileError("this label has lost its run or its criterion. Put the row back, or delete it.", line)
    return Label(run=run, criterion=criterion, passed=passed, line=line)
