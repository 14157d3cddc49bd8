import pytest

from machine_core.jobs.replay import EndedChild, replay
from machine_core.jobs.spec import Failure, JobFailed, JobSpec, StagedSpec, result_of
from machine_core.record import Record


class Number(Record):
    value: int


class Double(JobSpec):
    kind: str = "double"
    value: int


class Twice(StagedSpec):
    kind: str = "twice"
    start: int

    def stages(self):
        once = yield from result_of("first", Double(value=self.start))
        return (yield from result_of("second", Double(value=once.value)))


def doubled(value):
    return EndedChild(Double(value=value).digest, Number(value=2 * value))


def test_each_replay_gets_one_stage_further():
    assert replay(Twice(start=1), {}).specs == {"first": Double(value=1)}
    assert replay(Twice(start=1), {"first": doubled(1)}).specs == {"second": Double(value=2)}
    assert replay(Twice(start=1), {"first": doubled(1), "second": doubled(2)}) == Number(value=4)


@pytest.mark.parametrize("ended", [{"first": doubled(7)}, {"first": doubled(1), "unasked": doubled(1)}])
def test_a_replay_that_diverges_fails_clearly(ended):
    with pytest.raises(JobFailed, match="no longer asks for the same"):
        replay(Twice(start=1), ended)


def test_a_child_s_failure_comes_back_as_a_value():
    with pytest.raises(JobFailed, match="first: it broke"):
        replay(Twice(start=1), {"first": EndedChild(Double(value=1).digest, Failure(reason="it broke"))})
