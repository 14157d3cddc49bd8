"""Sandboxes in environments, against real bubblewrap and overlays. The limits' tests are the plain sandbox's own."""

import os
import shutil
import socket
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from machine_core import MachineError, changed_files
from machine_core.cases.environments import as_environment
from machine_core.records.environment import Environment
from machine_core.records.limits import MIB
from machine_core.records.run import Run
from machine_core.sandbox.backend import BuildFailed
from machine_core.sandbox.changes import FileTracker
from machine_core.sandbox.environments.patch import recorded
from machine_core.sandbox.environments.sandbox import open_environment
from machine_core.sandbox.protocol import Hosting
from tests.core.sandbox import test_sandbox as plain
from tests.support.environments import commit, git, tiny_root, write
from tests.support.sandboxes import sh


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def cache(shared_cache, monkeypatch):
    monkeypatch.setenv("MACHINE_ENV_CACHE", str(shared_cache))


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return tiny_root(tmp_path_factory.mktemp("image") / "root.tar")


@pytest.fixture
def sandbox():
    environment = Environment(image=os.environ.get("MACHINE_TEST_LIMITS_IMAGE"))
    with open_environment(environment, {"a.txt": "one", "src/b.py": "print('two')"}, limits=plain.SMALL) as sandbox:
        yield sandbox


@pytest.fixture
def either(sandbox):
    return sandbox


test_files_are_shared = plain.test_commands_and_file_operations_share_the_folder
test_time = plain.test_an_endless_loop_is_ended_with_all_that_it_started
test_background = plain.test_background_processes_end_with_the_command
test_memory = plain.test_a_memory_hog_is_stopped
test_processes = plain.test_the_kernel_refuses_too_many_processes
test_output = plain.test_100_mb_of_output_is_stopped
test_disk = plain.test_many_small_files_cannot_pass_the_disk_limit
test_disk_over_commands = plain.test_the_disk_limit_spans_commands_and_writes
test_files = plain.test_too_many_temporary_files_are_stopped
test_network = plain.test_a_listener_on_loopback_cannot_be_reached
test_localhost = plain.test_a_command_has_a_localhost_of_its_own


@pytest.mark.parametrize(
    "script", ["seq 110 | xargs touch", "truncate -s 1M x y z", "mkdir -p $(printf '%0200d/' $(seq 30))"]
)
def test_what_passes_a_limit_is_removed(sandbox, script):
    assert sh(sandbox, script).exit_code == 137
    assert sh(sandbox, "ls").stdout == "a.txt\nsrc\n"


def test_limits_are_raised_up_to_the_workers_own(image, monkeypatch):
    monkeypatch.setenv("MACHINE_ENV_DISK_MB", "3")
    with open_environment(Environment(image=image, disk_mb=100), {}, limits=plain.SMALL) as sandbox:
        assert sh(sandbox, f"head -c {5 * MIB // 2} /dev/zero > /big").exit_code == 0
        assert "No space left" in sh(sandbox, f"head -c {MIB} /dev/zero > /bin/more").stderr


def test_runs_see_neither_each_other_nor_the_host(image, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "hunter2")
    (outside := tmp_path / "outside").write_text("hunter2")
    environment = Environment(image=image, setup="env > /built-with", variables={"PATH": "/own:$PATH"})
    with open_environment(environment, {}) as one, open_environment(environment, {}) as other:
        assert sh(one, f"echo mine > /bin/mark; rm /bin/touch; ln -s {outside} link").exit_code == 0
        assert one.read("/bin/mark") == "mine\n"
        assert sh(other, "ls /bin/mark /bin/touch").stdout == "/bin/touch\n"
        seen = sh(one, "env; cat /proc/*/environ /built-with link").stdout
        assert "PATH=/own:/usr/local/bin" in seen and "hunter2" not in seen
        with pytest.raises(MachineError, match="There is no"):
            one.read("link")
    held = psutil.Process().num_fds()
    with open_environment(environment, {}) as sandbox:
        assert sh(sandbox, "ls /bin/mark /bin/touch").stdout == "/bin/touch\n"
    assert psutil.Process().num_fds() == held


def test_a_run_that_breaks_its_own_system_does_not_pause_the_job(image):
    with open_environment(Environment(image=image), {}) as sandbox:
        sh(sandbox, "rm /bin/sh")
        assert "have broken its system" in sandbox.exec("true").stderr


def test_changes_make_a_patch_and_can_be_restored(image, tmp_path):
    start = {"edit": "a\n", "gone": "b\n", "dir/old": "c\n", "dir/same": "d\n", "mode": "e\n", "swap/x": "f\n"}
    first = commit(repo := tmp_path / "repo", "First", start)
    later = commit(repo, "The fix", {"edit": "fixed\n"})
    environment = as_environment({"image": image, "repo": "repo", "commit": "HEAD~", "workdir": "/app"}, tmp_path)
    script = r"""set -e; echo more >> edit; rm -r gone dir swap; mkdir dir; echo d > dir/same; chmod +x mode
        ln -s dir swap
        printf '\0\1' > 'bin ary'; printf 'caf\351\n' > latin; echo x > /etc/outside; echo y > shut; chmod 000 shut"""
    run = Run(input="x")
    with recorded(run, open_environment(environment, {})) as sandbox:
        assert sh(sandbox, f"git log --all --format=%H; git cat-file -t {later}").stdout == f"{first}\n"
        tracker = FileTracker(run, sandbox, None)
        assert sh(sandbox, script).stderr == ""
        blobs, left = (
            tracker.record(),
            sh(sandbox, look := "ls -FR .; cat edit /etc/outside").stdout,
        )
    assert changed_files(run) == ["bin ary", "dir/old", "edit", "gone", "latin", "shut", "swap", "swap/x"]
    with open_environment(environment, {}) as sandbox:
        FileTracker(run, sandbox, blobs.get)
        assert sh(sandbox, look).stdout == left
    git(repo, "checkout", "-q", first)
    (tmp_path / "patch").write_text(run.patch)
    git(repo, "apply", tmp_path / "patch")
    assert [(repo / name).read_bytes() for name in ("edit", "bin ary", "latin")] == [
        b"a\nmore\n",
        b"\0\1",
        b"caf\xe9\n",
    ]
    assert os.access(repo / "mode", os.X_OK) and (repo / "swap").is_symlink() and not (repo / "dir/old").exists()


def test_an_images_own_repository_loses_its_later_history(image, tmp_path):
    first = commit(repo := tmp_path / "repo", "First", {"a": "bug"})
    later = commit(repo, "The fix", {"a": "fixed"})
    with tarfile.open(own := shutil.copy(image, tmp_path / "own.tar"), "a") as tar:
        tar.add(repo, "repo")
    with open_environment(Environment(image=str(own), commit=first, workdir="/repo"), {}) as sandbox:
        script = f"cat a; git status --short; git log --all --reflog --format=%s; git cat-file -t {later}"
        assert sh(sandbox, script).stdout == "bugFirst\n"


def test_a_build_has_the_network_and_is_made_once(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        setup = f'python -c "import socket; socket.create_connection({server.getsockname()})"'
        write(tmp_path / "lib", {"a": "1", ".env": "KEY=1"})
        environment = as_environment({"folder": "lib", "setup": f"{setup}; echo going; sleep 0.7"}, tmp_path)
        said = []

        def listing(_):
            with open_environment(environment, {}, progress=said.append) as sandbox:
                return sandbox.list()

        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(listing, range(3))) == [["a"]] * 3
        server.setblocking(False)
        server.accept()[0].close()
        with pytest.raises(BlockingIOError):
            server.accept()
    assert "going" in said


@pytest.mark.parametrize(
    ("setup", "cause"), [("echo no such package; exit 3", "code 3"), ("echo no such package; sleep 60", "out of time")]
)
def test_a_failed_build_gives_its_log(image, setup, cause):
    with open_environment(Environment(image=image), {}):
        pass
    failing = Environment(image=image, setup=setup, build_seconds=2 if "sleep" in setup else 60)
    with pytest.raises(BuildFailed, match=f"(?s){cause}.*no such package"), open_environment(failing, {}):
        pass


def test_the_cache_drops_the_least_recently_used_but_nothing_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("MACHINE_ENV_CACHE", str(tmp_path))
    monkeypatch.setenv("MACHINE_ENV_CACHE_GB", str(2.5 / 1024))

    def opened(name, size=MIB):
        return open_environment(Environment(setup=f"head -c {size} /dev/zero > {name}"), {})

    with opened("held"):
        for name in ("old", "new"):
            with opened(name):
                pass
        assert sorted(path.name for path in tmp_path.glob("*/root/sandbox/*")) == ["held", "new"]
    with pytest.raises(BuildFailed, match="MACHINE_ENV_CACHE_GB"), opened("huge", 3 * MIB):
        pass


def test_an_agents_program_reaches_its_port_and_changes_the_environment():
    def serve(listening):
        def answer():
            with listening, listening.accept()[0] as connection:
                connection.sendall(b"hi")

        threading.Thread(target=answer).start()

    source = "from socket import *\n"
    source += "open('out', 'w').write(create_connection(('localhost', 8123)).recv(2).decode() + input())"
    with open_environment(Environment(), {}) as sandbox:
        result = sandbox.run_hosted(
            "python", ["-c", source], Hosting({}, {"token": b"t"}, b"!", 8123, serve, lambda: False)
        )
        assert (result.stderr, sandbox.read("out")) == ("", "hi!")
        assert not any("token" in entry.path for entry in sandbox.entries())
