import os
from pathlib import Path

import pytest

from machine_core.agents.registry import AGENTS


@pytest.fixture(autouse=True)
def no_process_is_left():
    yield
    AGENTS["function"].close()


@pytest.fixture
def outside():
    """`make test-agents` installs other people's agents here."""
    return Path(os.environ["MACHINE_TEST_OUTSIDE"])
