"""A real podman container, as a tool and a task's scripts use it."""

import http.server
import os
import random
import secrets
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, nullcontext

import psutil
import pytest

from machine_core import MachineError, Run
from machine_core.records.environment import Access, Environment, Phase
from machine_core.records.errors import NotFound
from machine_core.records.faults import SetupFault
from machine_core.records.packing import pack
from machine_core.sandbox.containers import container
from machine_core.sandbox.containers.sandbox import open_container
from machine_core.sandbox.containers.shells import _MarkedOutput
from machine_core.sandbox.environments.patch import record_changes
from tests.support.containers import BASE, SERVE, containers_with, podman
from tests.support.environments import commit, write
from tests.support.waiting import until

ENGINE = "docker" if os.environ.get("MACHINE_TEST_DOCKER") else "podman"  # It holds the address of a daemon.
FETCH = """
import socket, sys
with socket.socket() as s:
    if sys.argv[3:]: s.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"tap0")
    s.settimeout(2); s.connect((sys.argv[1], int(sys.argv[2]))); s.send(b"GET / HTTP/1.0\\r\\n\\r\\n"); assert s.recv(4)
"""


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MACHINE_ENV_CACHE", str(tmp_path_factory.getbasetemp() / "images"))


def opened(files=None, **keys):
    environment = Environment(**{"image": BASE, "workdir": "/app", "container": True} | keys)
    return open_container(ENGINE, environment, files or {}, nullcontext, lambda line: None)


def sh(sandbox, script, **how):
    return sandbox.exec("sh", ["-c", script], **how)


def test_commands_and_files_behave_as_in_any_sandbox_and_processes_last(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret-1234567890")
    monkeypatch.setenv("https_proxy", "http://name:secret@127.0.0.1:1")
    odd = "a 'b'\n$(c)é"
    with opened({"run.sh": "#!/bin/sh\necho ran", f"src/{odd}": "text\n", ".git/x": ""}) as sandbox:
        result = sh(sandbox, "./run.sh; printf err >&2; cat; exit 3")
        assert (result.exit_code, result.stdout, result.stderr) == (3, "ran\n", "err")
        missing = sandbox.exec("nowhere")
        assert missing.exit_code == 127 and "nowhere: not found" in missing.stderr
        assert "secret" not in sh(sandbox, "env; cat /proc/1/environ").stdout
        assert (sandbox.list(), sandbox.read(f"/app/src/{odd}")) == (["run.sh", f"src/{odd}"], "text\n")
        with pytest.raises(NotFound):
            sandbox.read("none")
        with pytest.raises(MachineError, match="directory"):
            sandbox.read("src")

        # The server logs each request to the pipes of a command that has ended.
        assert sh(sandbox, f"{SERVE}; useradd ann; chmod 600 run.sh").exit_code == 0
        late = sh(sandbox, "echo early; sleep 1234 & sleep 1234", timeout=1)
        assert (late.timed_out, late.stdout) == (True, "early\n")
        assert sh(sandbox, "curl -s localhost; curl -s localhost; pgrep -xf 'sleep 1234'").stdout == "up\nup\n"

        sh(sandbox, "kill -9 -1")
        assert sandbox.read("index.html") == "up\n"
        sandbox.enter(Phase(user="ann"))
        for forbidden in (lambda: sandbox.read("run.sh"), lambda: sandbox.write("new", "")):
            with pytest.raises(MachineError, match="Permission denied"):
                forbidden()


@pytest.mark.thorough
def test_the_limits_hold_and_a_run_that_breaks_its_container_is_told(monkeypatch, tmp_path):
    (workspace := tmp_path / "workspace").mkdir()
    monkeypatch.chdir(workspace)
    monkeypatch.setattr(container, "_DISK_LOOK_SECONDS", 0.5)
    monkeypatch.setenv("MACHINE_ENV_PROCESSES", "40")
    with opened(memory_mb=100, disk_mb=20) as sandbox:
        assert sandbox.exec("python", ["-c", "b'x' * 200_000_000"]).exit_code == 137
        assert "printed more than" in sandbox.exec("yes").stderr
        forks = "import os, time\nfor _ in range(60):\n    if not os.fork(): time.sleep(1); os._exit(0)"
        assert "BlockingIOError" in sandbox.exec("python", ["-c", forks]).stderr
    assert list(workspace.iterdir()) == []
    with opened(disk_mb=20) as sandbox:
        assert "wrote more than 20 MiB" in sh(sandbox, "head -c 30M /dev/zero > big; sleep 50").stderr
    with opened() as sandbox:
        sh(sandbox, "rm /bin/sh")
        assert sandbox.exec("true").exit_code == 126


@pytest.mark.thorough
def test_the_patch_is_of_the_working_folder_of_a_commit(tmp_path):
    first = commit(tmp_path / "repo", "One", {"a": "1\n", "b": "gone\n", "same": ""})
    commit(tmp_path / "repo", "The fix", {"a": "2\n"})
    with opened(repo=str(tmp_path / "repo"), commit=first, setup="echo $X > built", variables={"X": "y"}) as sandbox:
        assert sh(sandbox, "git log --all --format=%s; cat built").stdout == "One\ny\n"
        sh(sandbox, "echo 3 > a; rm b; touch same /elsewhere; ln -s a link; ln a twin; git add -A")
        record_changes(run := Run(input=""), sandbox)
    assert run.file_changes == {"a": "3\n", "b": None, "link": "[a link to 'a']\n", "twin": "3\n"}
    assert "-1\n+3\n" in run.patch


@contextmanager
def host_service():
    """It listens on every address of the host's, as a careless Redis would."""

    class Quiet(http.server.BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("0.0.0.0", 0), Quiet) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.mark.thorough
def test_the_network_never_leads_to_the_host(monkeypatch):
    addresses = (one for own in psutil.net_if_addrs().values() for one in own if one.family == socket.AF_INET)
    outer = next(one.address for one in addresses if not one.address.startswith("127."))
    allowed = {"network": True, "access": Access(network=True)}
    with host_service() as port:

        def reaches(sandbox, host, *how):
            return not sandbox.exec("python", ["-c", FETCH, host, str(port), *how]).exit_code

        with opened(**allowed) as sandbox:
            assert "tap0" in sandbox.read("/proc/net/route")
            assert not any(reaches(sandbox, host) for host in ("127.0.0.1", "10.0.2.2", "10.0.2.3", outer))
            assert not reaches(sandbox, outer, "past the routes")
        monkeypatch.setenv("MACHINE_ENV_REACHABLE", outer)
        with opened(**allowed) as sandbox:
            assert reaches(sandbox, outer)
            sandbox.enter(Phase(network=False))
            assert not reaches(sandbox, outer)
            sandbox.enter(Phase(network=True))
            assert reaches(sandbox, outer)
        with opened(network=True) as sandbox:
            assert not reaches(sandbox, outer)
    monkeypatch.setenv("MACHINE_ENV_ALLOW_NETWORK", "false")
    with pytest.raises(SetupFault, match="forbids"), opened(**allowed):
        pass


@pytest.mark.parametrize("with_its_children", [False, True])
def test_no_container_outlives_its_worker(with_its_children):
    marker = secrets.token_hex(8)
    holding = f"""
from tests.core.sandbox.test_containers import *
with opened(task_variables={{"M": {marker!r}}}, network=True, access=Access(network=True)) as sandbox:
    print(flush=True)
    sandbox.exec("sleep", ["600"], timeout=600)
"""
    with subprocess.Popen([sys.executable, "-c", holding], stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        children = psutil.Process(worker.pid).children()
        assert len(containers_with(marker, ENGINE)) == 1
        worker.kill()
        for child in children if with_its_children else ():
            child.kill()
    until(lambda: not containers_with(marker, ENGINE))
    until(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))


@pytest.mark.thorough
def test_an_image_that_was_pruned_is_built_again_and_a_full_cache_removes_its_own(monkeypatch, tmp_path):
    monkeypatch.setenv("MACHINE_ENV_CACHE", str(tmp_path))

    def own_images():
        tags = {f"localhost/machine-environment:{folder.name}" for folder in tmp_path.iterdir() if folder.is_dir()}
        return tags & set(podman("images", "--format={{.Repository}}:{{.Tag}}", engine=ENGINE).split())

    setup = f"echo {secrets.token_hex(8)}; head -c 200M /dev/zero > big"
    with opened():
        (base,) = own_images()
    with opened(setup=setup):
        (project,) = own_images() - {base}
    podman("rmi", project, engine=ENGINE)
    with opened(setup=setup) as sandbox:
        assert sandbox.list() == ["big"]
    for room, setup, is_kept in ((project, "true", True), (base, ":", False)):  # All of them share the base.
        size = int(podman("image", "inspect", "--format={{.Size}}", room, engine=ENGINE))
        monkeypatch.setenv("MACHINE_ENV_CACHE_GB", str(size * 1.1 / 2**30))
        with opened(setup=setup):
            assert (project in podman("images", "--format={{.Repository}}:{{.Tag}}", engine=ENGINE)) == is_kept


def test_an_engine_that_fails_now_and_then_costs_a_run_nothing(tmp_path, monkeypatch):
    flaky = f"""\
    #!/bin/sh
    case "$1 $2" in exec*|"cp -"*) rm {tmp_path}/$1 2>/dev/null || {{ : >{tmp_path}/$1; exit 125; }};; esac
    exec {shutil.which(ENGINE)} "$@"
    """
    (write(tmp_path / "bin", {ENGINE: flaky}) / ENGINE).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    with opened() as sandbox:
        sandbox.unpack(pack(write(tmp_path / "tests", {"a": "text"})), "/tests")
        assert sandbox.exec("cat", ["/tests/a"]).stdout == "text"


def test_output_is_cut_at_its_mark_wherever_the_chunks_break():
    chance = random.Random(1)
    for _ in range(300):
        text, code, output = chance.randbytes(chance.randrange(60)), chance.randrange(256), _MarkedOutput("MARK", 99)
        stream = text + b"%03dMARKlater" % code
        while not output.has_ended:
            output.add(stream[: (size := chance.randint(1, 9))])
            stream = stream[size:]
        assert (output.content(), output.exit_code) == (text, code)
