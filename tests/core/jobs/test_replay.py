from typing import ClassVar

import pytest

from machine_core.jobs.replay import EndedChild, replay
from machine_core.jobs.spec import Failure, JobFailed, JobSpec, StagedSpec, result_of
from machine_core.records.base import Record


class Number(Record):
    value: int


class Double(JobSpec):
    wording: ClassVar = {"prompt"}
    kind: str = "double"
    prompt: str = "Double it."
    value: int


class Twice(StagedSpec):
    kind: str = "twice"
    start: int

    def stages(self):
        once = yield from result_of("first", Double(value=self.start))
        return (yield from result_of("second", Double(value=once.value)))


def ended(spec, result):
    return EndedChild(spec.digest, result, lambda: spec)


def doubled(value):
    return ended(Double(value=value), Number(value=2 * value))


def test_each_replay_gets_one_stage_further():
    assert replay(Twice(start=1), {}).specs == {"first": Double(value=1)}
    assert replay(Twice(start=1), {"first": doubled(1)}).specs == {"second": Double(value=2)}
    assert replay(Twice(start=1), {"first": doubled(1), "second": doubled(2)}) == Number(value=4)


def test_a_child_that_was_asked_in_other_words_still_counts():
    before = ended(Double(value=1, prompt="Take it twice."), Number(value=2))
    assert replay(Twice(start=1), {"first": before}).specs == {"second": Double(value=2)}


@pytest.mark.parametrize("children", [{"first": doubled(7)}, {"first": doubled(1), "unasked": doubled(1)}])
def test_a_replay_that_diverges_fails_clearly(children):
    with pytest.raises(JobFailed, match="no longer asks for the same"):
        replay(Twice(start=1), children)


def test_a_child_s_failure_comes_back_as_a_value():
    with pytest.raises(JobFailed, match="first: it broke"):
        replay(Twice(start=1), {"first": ended(Double(value=1), Failure(reason="it broke"))})
