import pytest

from tests.support.tinker_server import TinkerServer


@pytest.fixture
def tinker(project, tmp_path):
    """The project's harness. A training token costs $0.000003."""
    with TinkerServer(tmp_path / "tiny") as server:
        project.env |= {"TINKER_BASE_URL": server.url, "TINKER_API_KEY": "tml-1234567890", "HF_HUB_OFFLINE": "1"}
        prices = f'[prices."{server.model}"]\ninput = 1\noutput = 2\ntrain = 3\n'
        project.write("machine.toml", f'project = "test"\n[defaults]\nharness = "tinker"\ntrials = 1\n{prices}')
        yield server
