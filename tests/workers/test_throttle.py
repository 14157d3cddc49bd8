from contextlib import ExitStack, closing

import pytest

from machine_core.models.routing import Route
from machine_core.records.faults import Defer
from machine_workers.runtime.throttle import RateLimiter
from machine_workers.store.database.connection import Database
from machine_workers.store.team import rate_limits
from machine_workers.store.team.rate_limits import RateLimit

ROUTE = Route(provider="openai", model="m")


class MustWait(Exception):
    pass


def impatient(seconds):
    raise MustWait


def goes(throttle, tokens=1, route=ROUTE):
    try:
        with throttle.turn(route, tokens, impatient):
            return True
    except MustWait:
        return False


@pytest.fixture(params=["one process", "two workers"])
def throttles(request, tmp_path):
    """Call it with a limit, for two throttles that share it."""
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database.open(f"sqlite:///{tmp_path}/store.db")))

        def make(target="openai:m", **limit):
            with database.write() as tx:
                rate_limits.put(tx, RateLimit(target=target, **limit))
            if request.param == "one process":
                return [stack.enter_context(closing(RateLimiter(database, None)))] * 2
            url = request.getfixturevalue("redis").url
            return [stack.enter_context(closing(RateLimiter(database, url))) for _ in range(2)]

        yield make


def test_requests_a_minute(throttles):
    one, other = throttles(requests_per_minute=3)
    assert [goes(one), goes(other), goes(one), goes(other)] == [True, True, True, False]
    assert goes(one, route=Route(provider="openai", model="another"))


def test_calls_in_flight_to_a_whole_provider(throttles):
    one, other = throttles("openai", in_flight=1)
    with one.turn(Route(provider="openai", model="another"), 1, impatient):
        assert not goes(other)
    assert goes(other)


def test_tokens_count_at_their_most_while_in_flight_and_then_as_used(throttles):
    one, other = throttles(tokens_per_minute=1000)
    assert goes(one, tokens=5000)  # alone, or it never could
    with one.turn(ROUTE, 600, impatient):
        assert not goes(other, tokens=600)
        one.count_tokens(ROUTE, 300)
    assert goes(other, tokens=600)
    other.count_tokens(ROUTE, 2000)
    assert not goes(one)


def test_one_429_slows_everyone_and_a_long_one_frees_the_slot(throttles):
    one, other = throttles()
    one.slow_down(ROUTE, 15)
    assert not goes(other)
    one.slow_down(ROUTE, 300)
    with pytest.raises(Defer):
        goes(other)
