"""The limits that an admin sets, and those that 429s reveal."""

import random
import threading
import time

import pytest

from machine_core.records.base import new_id
from machine_core.records.faults import Defer
from machine_workers.runtime.lines import Lines
from machine_workers.store.ledger import ledger
from machine_workers.store.ledger.ledger import Call, Reservation, ReservationRefusal, Settlement
from machine_workers.store.scheduling import calls
from machine_workers.store.scheduling.calls import EndedCall
from machine_workers.store.team import rate_limits
from machine_workers.store.team.congestion import Congestion
from machine_workers.store.team.rate_limits import RateLimit
from tests.support.model_server import refuse


@pytest.fixture
def tx(database):
    with database.write() as tx:
        tx._now = 1000
        yield tx


def wanted(tokens=1, model="openai:m"):
    return Reservation(Call(new_id(), "ada", "", "m", model, "agent"), 0, tokens=tokens)


def begun(tx, count=1, **call):
    """Give those that may go, of so many calls that ask together."""
    asked = [wanted(**call) for _ in range(count)]
    return [one.call for one, refusal in zip(asked, calls.begin(tx, asked), strict=True) if not refusal]


def end(tx, ended, tokens=0, pause=None):
    calls.end(tx, [EndedCall(Settlement(call, 0), tokens, pause is None, pause, None, 0) for call in ended])


def test_requests_a_minute(tx):
    rate_limits.put(tx, RateLimit(target="openai:m", requests_per_minute=3))
    end(tx, begun(tx, 2))
    tx._now += 30
    assert (len(begun(tx, 2)), len(begun(tx, 5, model="openai:another"))) == (1, 5)
    tx._now += 31
    assert len(begun(tx, 5)) == 2


def test_calls_in_flight_to_a_whole_provider_and_those_of_a_dead_worker(tx):
    rate_limits.put(tx, RateLimit(target="openai", in_flight=2))
    first, lost = begun(tx, 3, model="openai:another")
    assert not begun(tx)
    end(tx, [first])
    ledger.charge_what_is_open(tx, tasks=[], calls=[lost.call])
    assert len(begun(tx, 3)) == 2


def test_tokens_count_at_their_most_while_in_flight_and_then_as_used(tx):
    rate_limits.put(tx, RateLimit(target="openai:m", tokens_per_minute=1000))
    (alone,) = begun(tx, 2, tokens=5000)  # Otherwise it never could go.
    end(tx, [alone], tokens=50)
    (first,) = begun(tx, 2, tokens=600)
    end(tx, [first], tokens=300)
    end(tx, begun(tx, tokens=600), tokens=2000)
    assert not begun(tx)


def test_429s_pause_everyone_and_then_hold_them_to_what_the_model_took(tx):
    in_flight = begun(tx, 100)
    end(tx, in_flight[:30], pause=2)
    end(tx, in_flight[30:80], pause=2)
    end(tx, in_flight[80:])
    assert calls.begin(tx, [wanted()]) == [ReservationRefusal("rate_limit", "openai:m", seconds=2)]
    tx._now += 2
    end(tx, in_flight := begun(tx, 100))
    assert (len(in_flight), len(begun(tx, 100))) == (20, 21)
    assert rate_limits.every(tx) == []
    tx._now += 601
    assert len(begun(tx, 100)) == 100


def test_one_call_that_is_refused_alone_says_nothing_of_how_many_may_go(tx):
    end(tx, begun(tx), pause=1)
    tx._now += 1
    assert len(begun(tx, 100)) == 100


def test_a_model_that_refuses_every_call_keeps_half_of_them_and_soon_has_all():
    congestion = Congestion()
    for _ in range(3):
        for others in reversed(range(64)):
            congestion.refused(others, 1, now=0)
    assert congestion.most_in_flight(0) == 32
    congestion.answers = 230
    assert congestion.most_in_flight(0) >= 64


@pytest.mark.parametrize("seed", range(5))
def test_the_found_limit_follows_a_capacity_that_changes(seed):
    rng, congestion, in_flight = random.Random(seed), Congestion(), 0
    for capacity in (rng.randint(1, 200) for _ in range(4)):
        refused = used = 0
        for answer in range(4000):
            while in_flight < (congestion.most_in_flight(0) or 256):
                if in_flight < capacity:
                    in_flight += 1
                else:
                    congestion.refused(in_flight, 0, now=0)
                    refused += 1
            used += min(in_flight / capacity, 1) * (answer >= 1000)
            in_flight, congestion.answers = in_flight - 1, congestion.answers + 1
        assert (refused < 0.1 * 4000, used > 0.95 * 3000) == (True, True)


def test_a_long_pause_frees_the_slot():
    with pytest.raises(Defer):
        Lines("rate_limit").in_turn("m", lambda: ReservationRefusal("rate_limit", "m", seconds=300), time.sleep)


def test_all_of_a_job_s_processes_find_a_server_s_limit_together(project, model):
    places = threading.Semaphore(6)

    def script(request):
        if not places.acquire(blocking=False):
            return refuse(429)
        time.sleep(0.03)
        places.release()
        return request.input

    project.machine(cases=600)
    model.script = script
    suite = project.spawn("suite", "m", "--processes", 2, "--budget", "none", "--json")
    assert (suite.wait(120), len(model.billed)) == (0, 600)
    assert len(model.requests) < 600 + 64 + 600 // 15
    assert "openai:m has answered 429" in suite.err.read_text()
