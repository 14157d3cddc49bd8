import gc
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from machine_core.models.registry import PROVIDERS
from machine_workers.settings import Settings
from tests.support.model_server import ModelServer
from tests.support.project import Project
from tests.support.servers import PostgreSQL, Redis
from tests.support.team import Team

_CLOUDS = ("AWS_", "GOOGLE_", "CLOUD_ML_", "ANTHROPIC_VERTEX_", "OLLAMA_")
# The clouds' libraries would look for credentials in the home folder, and then ask the host's metadata service.
_NO_SIGN_IN = {
    **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG"), os.devnull),
    **dict.fromkeys(("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK"), "true"),
    **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), "127.0.0.1:1"),
}
_OWN_ENGINE = {
    "CONTAINERS_CONF": str(Path(__file__).parent / "support/containers.conf"),
    "CONTAINERS_REGISTRIES_CONF": str(Path(__file__).parent / "support/registries.conf"),
}


def pytest_configure():
    """No test may find a real key, or a real team's server."""
    ours = [f"MACHINE_{name.upper()}" for name in Settings.model_fields]
    theirs = [name for provider in PROVIDERS.usable.values() for name in (provider.key_variable, provider.url_variable)]
    tracing = [name for name in os.environ if name.startswith("OTEL_")]
    for name in filter(None, [*ours, *theirs, "TINKER_BASE_URL", "TINKER_PRICES_URL", "MACHINE_SANDBOX", *tracing]):
        os.environ.pop(name, None)
    for name in [name for name in os.environ if name.startswith(_CLOUDS)]:
        del os.environ[name]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell ignores it for a run in the background.
    os.environ |= _NO_SIGN_IN | {"GENAI_PRICES_URL": "http://127.0.0.1:1/"}
    os.environ |= _OWN_ENGINE | {"DOCKER_HOST": os.environ.get("MACHINE_TEST_DOCKER", "tcp://127.0.0.1:1")}
    # A job that a test runs in this process stays here, with its imports and the test's patches.
    os.environ["MACHINE_PROCESSES"] = "0"


def pytest_runtest_setup():
    """Without this, every collection would walk all the libraries that earlier tests have imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("MACHINE_TEST_DATA"):
        pytest.skip("MACHINE_TEST_DATA does not name the folder with GSM8K, HumanEval and the recorded replies")
    return Path(os.environ["MACHINE_TEST_DATA"]).resolve()


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def project(tmp_path, model):
    with closing(Project(tmp_path / "project", model.url)) as project:
        yield project


@pytest.fixture
def in_file_order(monkeypatch):
    """Suites that this process submits take their cases from first to last."""
    monkeypatch.setattr("machine_core.jobs.suite.SEED", None)


@pytest.fixture
def tinker(project, tmp_path):
    """The project's harness. A training token costs $0.000003."""
    from tests.support.tinker_server import TinkerServer

    with TinkerServer(tmp_path / "tiny") as server:
        project.env |= {"TINKER_BASE_URL": server.url, "TINKER_API_KEY": "tml-1234567890", "HF_HUB_OFFLINE": "1"}
        prices = f'[prices."{server.model}"]\ninput = 1\noutput = 2\ntrain = 3\n'
        project.write("machine.toml", f'project = "test"\n[defaults]\nharness = "tinker"\ntrials = 1\n{prices}')
        yield server


@pytest.fixture(scope="session")
def postgres():
    with closing(PostgreSQL()) as server:
        yield server


@pytest.fixture
def redis():
    with closing(Redis()) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def start_team(project, postgres, redis):
    """Call it with any MACHINE_ settings for the server and the workers."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(closing(Team(project, postgres.new_database(), redis, **settings)))


@pytest.fixture(scope="session")
def wheel_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=Path(__file__).parent.parent, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def wheel(wheel_file):
    """The built wheel, unpacked. First on PYTHONPATH, it stands in the checkout's place."""
    shutil.unpack_archive(wheel_file, wheel_file.with_name("site"), "zip")
    return wheel_file.with_name("site")
