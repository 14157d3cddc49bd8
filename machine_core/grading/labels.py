"""This finds which of a set of labels a reply gives, and grades that against the case's own."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from machine_core.definition.rubric import Criterion, GraderSummary, Grading, Score
from machine_core.grading.answers import NOT, Reply, Statement, spaced
from machine_core.grading.common import reply_of, unreadable, verdict
from machine_core.grading.expected import A_LABEL, EXPECTED
from machine_core.grading.texts import layers, stands_alone
from machine_core.records.case import Case
from machine_core.records.errors import DefinitionError, MachineError
from machine_core.records.faults import GraderFault
from machine_core.records.limits import MAX_LABEL_LENGTH, MAX_LABELS
from machine_core.records.run import Run
from machine_core.records.text import as_text, excerpt
from machine_core.stats.classification import NO_LABEL, Pair

_JOINER = re.compile(r"(?<=[^\W_])(?:\\?_)+(?=[^\W_])|(?<=[^\W\d_])-(?=[^\W\d_])")
_EMPHASIS = re.compile(r"(?<!\S)[*_`]++(?=\w)|(?<=[^\W_]|[?.])[*_`]++(?!\w)")
_HEADING = re.compile(r"(?i)\b(?:label|category|class|classification|intent|sentiment)(?=[*_\"' ]{0,4}(?::|=|is\b)|>)")
_BREAK = re.compile(r"\n|[.:!;] | - ")
_DENIED = re.compile(rf"(?:{NOT}|\bnon?|\bnothing) (?:(?:an?|the|be|as|really|look like|seem) ){{0,3}}[\"']?\Z")
_GOES_ON = re.compile(r" (?!(?:or|and|because)\b)\w|'\w")
_ORDINARY_WORDS = frozenset({"a", "i", "no", "none", "other"})


def _key(text: str) -> str:
    """Letter case does not tell labels apart, and nor does the way in which their words are joined."""
    words = _plain(text).replace("_", " ")
    return words.rstrip(".?").strip() or words.strip()


def _plain(text: str) -> str:
    """Words that are joined in any way are left with one underscore between them."""
    return " ".join(_JOINER.sub("_", _EMPHASIS.sub("", spaced(text).casefold())).split())


class LabelSet:
    def __init__(self, labels: Iterable[str]) -> None:
        self._by_key = {_key(label): label for label in labels}
        self._words = {word for key in self._by_key for word in key.split()}

    def named(self, text: str) -> str | None:
        """Give the label that the text is, apart from any markup around it."""
        keys = (_key(layer) for layer in layers(text.strip(), ""))
        return next((self._by_key[key] for key in keys if key in self._by_key), None)

    def given_in(self, reply: Reply) -> list[str]:
        """Several labels are a hedge."""
        if not reply.is_cut_off and (whole := self.named(reply.text)):
            return [whole]
        text = _HEADING.sub(lambda found: found[0] if found[0].casefold() in self._words else "answer", reply.text)
        return Reply(text, reply.question, reply.is_cut_off).answer(self._stated, self._implied) or []

    def _stated(self, statement: Statement) -> list[str] | None:
        return None if statement.is_cut and not _BREAK.search(statement.text) else self._implied(statement.text)

    def _implied(self, text: str) -> list[str] | None:
        """A label that stands by itself outweighs those that an explanation mentions."""
        alone = [*filter(None, map(self.named, _BREAK.split(text)))]
        return [*dict.fromkeys(alone or self._mentioned(_plain(text.replace("\n", " . "))))] or None

    def _mentioned(self, joined: str) -> Iterator[str]:
        """Where labels overlap, as "not spam" and "spam" do, the longer one is meant."""
        text, reached = joined.replace("_", " "), 0
        for start, end in sorted(self._places(text), key=lambda place: (place[0], -place[1])):
            if end <= reached:
                continue
            key, reached = text[start:end], end
            is_asked = text[end : end + 1] == "?" and not self._by_key[key].endswith("?")
            is_in_a_name = "_" in joined[max(start - 1, 0) : start] + joined[end : end + 1]
            if _DENIED.search(text, max(start - 40, 0), start):
                yield from filter(None, (self._by_key.get(f"{no} {key}") for no in ("not", "non")))
            elif not (is_asked or is_in_a_name or (key in _ORDINARY_WORDS and _GOES_ON.match(text, end))):
                yield self._by_key[key]

    def _places(self, text: str) -> Iterator[tuple[int, int]]:
        for key in self._by_key:
            start = -1
            while (start := text.find(key, start + 1)) >= 0:
                if stands_alone(text, start, end := start + len(key)):
                    yield start, end


_label_set = lru_cache(maxsize=16)(LabelSet)


def labels_in(cases: Iterable[Case]) -> list[str]:
    """List the labels that the cases expect. Give all of a file's cases, since a few may lack some."""
    found: dict[str, str] = {}
    for label in (label for case in cases for label in EXPECTED[A_LABEL](case)):
        found.setdefault(_key(label), label)
        if len(found) > MAX_LABELS:
            break
    if problem := _problem_with([*found.values()]):
        raise MachineError(f"The cases' expected answers are no set of labels: {problem}. Check --expected-field.")
    return sorted(found.values())


def _problem_with(labels: Sequence[str]) -> str | None:
    if not 2 <= len(labels) <= MAX_LABELS:
        return f"there must be from 2 to {MAX_LABELS:,}, and there are {'more' if labels[2:] else len(labels)}"
    if unfit := [label for label in labels if not _key(label) or len(label) > MAX_LABEL_LENGTH]:
        return f"{excerpt(unfit[0], 40)!r} is empty, or longer than {MAX_LABEL_LENGTH} characters"
    if len({*map(_key, labels)}) < len(labels):
        return "two of them differ only in letter case, or in how their words are joined"
    return None


@dataclass(frozen=True)
class LabelGrader:
    labels: tuple[str, ...]  # Without any, each case brings those of its file.

    @classmethod
    def of(cls, given: Iterable[object]) -> "LabelGrader":
        labels = tuple(as_text(one).strip() for one in given)
        if labels and (problem := _problem_with(labels)):
            raise DefinitionError(f'label() takes the labels, as in label(["spam", "ham"]), but {problem}.')
        return cls(labels)

    @cached_property
    def summary(self) -> GraderSummary:
        return GraderSummary(kind="check", name="label", expects=A_LABEL)

    def objection_to(self, case: Case) -> str | None:
        try:
            self._expected(case, case)
        except GraderFault as fault:
            return str(fault)
        return None

    def grade(self, criterion: Criterion, grading: Grading) -> Score:
        labels, expected = self._expected(grading.run, grading.case)
        if not (given := labels.given_in(reply := reply_of(grading.run))):
            return unreadable(reply, [expected])
        return verdict(given == [expected], " or ".join(given), [expected])

    def pair(self, grading: Grading, *, is_forfeit: bool) -> Pair:
        labels, expected = self._expected(grading.run, grading.case)
        given = [] if is_forfeit else labels.given_in(reply_of(grading.run))
        return expected, given[0] if len(given) == 1 else NO_LABEL

    def _expected(self, answered: Case | Run, case: Case | None) -> tuple[LabelSet, str]:
        if not (wanted := EXPECTED[A_LABEL](answered)):
            raise GraderFault("It needs one label as its expected answer. Name that column with --expected-field.")
        if not (listed := self.labels or (case and tuple(case.label_set))):
            raise GraderFault('No file of cases gives the labels. Name them, as in label(["spam", "ham"]).')
        if not (self.labels or _label_set(listed).named(wanted[0])):  # The case has been corrected since.
            listed = (*listed, wanted[0])
        if not (expected := (labels := _label_set(listed)).named(wanted[0])):
            raise GraderFault(
                f"It expects {excerpt(wanted[0], 40)!r}, which is none of {excerpt(', '.join(listed))}. "
                "Correct it, or add it to label([...])."
            )
        return labels, expected
