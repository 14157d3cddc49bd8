import pytest

from machine_core.agents.registry import AGENTS


@pytest.fixture(autouse=True)
def no_process_is_left():
    yield
    AGENTS["function"].close()
