"""Each limit and each wall, against real bubblewrap."""

import os
import socket
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from machine_core import MachineError
from machine_core.records.limits import MIB
from machine_core.sandbox.backend import Limits, NoIsolation
from machine_core.sandbox.bubblewrap import isolation_problem, open_folder, open_sandbox
from machine_core.sandbox.changes import changes_in
from tests.support.sandboxes import sh, without_bubblewrap
from tests.support.waiting import until

SMALL = Limits(memory_bytes=64 * MIB, processes=16, disk_bytes=2 * MIB, files=100, output_bytes=MIB)


@pytest.fixture
def sandbox():
    with open_sandbox({"a.txt": "one", "src/b.py": "print('two')"}, limits=SMALL) as sandbox:
        yield sandbox


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    (folder / ".machine").mkdir(parents=True)
    (folder / "sub").mkdir()
    for name in (".env", "sub/.env.local", ".machine/store"):
        (folder / name).write_text("secret")
    (folder / "a.txt").write_text("one")
    return folder


@pytest.fixture(params=["own folder", "existing folder"])
def either(request, project):
    own = request.param == "own folder"
    with open_sandbox({"a.txt": "one"}, limits=SMALL) if own else open_folder(project, limits=SMALL) as sandbox:
        yield sandbox


def python(sandbox, source):
    return sandbox.exec("python", ["-c", source], timeout=20)


def running(marker):
    return [
        process for process in psutil.process_iter(["cmdline"]) if marker in " ".join(process.info["cmdline"] or [])
    ]


def test_commands_and_file_operations_share_the_folder(sandbox):
    result = sh(sandbox, "python src/b.py > out; echo ' more' >> a.txt; chmod +x out; echo oops >&2; exit 3")
    assert (result.exit_code, result.stdout, result.stderr, result.timed_out) == (3, "", "oops\n", False)
    sandbox.write("new/c.txt", "é\r\n")
    assert (
        sh(sandbox, "test -x out && echo ! >> new/c.txt && touch new/d; mkdir __pycache__; : >__pycache__/x").stderr
        == ""
    )
    assert [sandbox.read(path) for path in ("out", "./a.txt", "/sandbox/new/c.txt")] == [
        "two\n",
        "one more\n",
        "é\r\n!\n",
    ]
    assert sandbox.list() == ["a.txt", "new/c.txt", "new/d", "out", "src/b.py"]
    assert sandbox.list("src/") == sandbox.list("src/b.py") == ["src/b.py"]


def test_an_endless_loop_is_ended_with_all_that_it_started(either):
    marker = uuid.uuid4().hex
    result = sh(
        either, f"setsid sh -c 'sleep 60; : {marker}' & echo begun; exec >&- 2>&-; while :; do :; done", timeout=3
    )
    assert (result.timed_out, result.exit_code, result.stdout) == (True, 137, "begun\n")
    assert "more than 3 s" in result.stderr
    assert not running(marker)


def test_background_processes_end_with_the_command(sandbox):
    marker = uuid.uuid4().hex
    result = sh(sandbox, f"setsid sh -c 'sleep 60; : {marker}' & echo done", timeout=30)
    assert (result.exit_code, result.stdout, result.timed_out) == (0, "done\n", False)
    assert not running(marker)


@pytest.mark.parametrize(
    "hog",
    [
        "held = b'x' * (100 << 20)",
        "os.fork(); os.fork(); held = b'x' * (25 << 20)",
        "held = mmap.mmap(-1, 100 << 20); [held.write(b'x' * 4096) for _ in range(25000)]",
        "[os.write(os.memfd_create('x'), b'x' * (1 << 20)) for _ in range(100)]",
    ],
    ids=["one process", "spread over four", "shared mapping", "memory files"],
)
def test_a_memory_hog_is_stopped(sandbox, hog):
    result = python(sandbox, f"import mmap, os, time; {hog}; time.sleep(30)")
    assert result.exit_code == 137
    assert "more than 64 MiB of memory" in result.stderr


def test_memory_shared_by_forks_counts_once(sandbox):
    source = "import os, time; held = b'x' * (30 << 20); os.fork(); os.fork(); time.sleep(0.3)"
    assert python(sandbox, source).exit_code == 0


def test_node_starts_under_the_memory_limit():
    with open_sandbox({}) as sandbox:
        assert (
            sandbox.exec("node", ["-p", "new WebAssembly.Memory({initial: 1}).buffer.byteLength"]).stdout == "65536\n"
        )


FORK_FORTY = """
import os, time
for started in range(40):
    try:
        if not os.fork():
            time.sleep(30)
    except BlockingIOError:
        raise SystemExit(f"refused after {started}")
time.sleep(30)
"""


def test_the_kernel_refuses_too_many_processes(sandbox):
    assert python(sandbox, FORK_FORTY).stderr in ("refused after 14\n", "refused after 15\n")


def test_too_many_processes_are_stopped_in_an_existing_folder(project):
    with open_folder(project, limits=Limits(processes=16)) as sandbox:
        assert ("more than 16 processes" if os.geteuid() == 0 else "refused after") in python(
            sandbox, FORK_FORTY
        ).stderr


def test_each_sandbox_counts_its_own_processes():
    def start_ten(_):
        with open_sandbox({}, limits=SMALL) as sandbox:
            return sh(sandbox, "for i in $(seq 10); do sleep 0.4 & done; wait").exit_code

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(start_ten, range(3))) == [0, 0, 0]


def test_100_mb_of_output_is_stopped(either):
    result = sh(either, "echo first; yes | head -c 100000000")
    assert result.exit_code == 137
    assert "printed more than 1 MiB" in result.stderr
    assert result.stdout.startswith("first\n")
    assert len(result.stdout) < 66_000


def test_long_output_keeps_both_ends(sandbox):
    result = sh(sandbox, r"echo first; head -c 500000 /dev/zero; printf '\377last'")
    assert result.exit_code == 0
    assert result.stdout.startswith("first\n")
    assert result.stdout.endswith("\ufffdlast")
    assert f"[{500_011 - 65_536:,} bytes were cut]" in result.stdout


@pytest.mark.parametrize("folder", [".", "/tmp", "/dev/shm"])
def test_many_small_files_cannot_pass_the_disk_limit(sandbox, folder):
    result = sh(sandbox, f"cd {folder}; for i in $(seq 8); do head -c 500000 /dev/zero > f$i; done; cat f? | wc -c")
    assert "No space left" in result.stderr
    assert 0.9 * SMALL.disk_bytes < int(result.stdout) <= SMALL.disk_bytes


def test_the_disk_limit_spans_commands_and_writes(sandbox):
    assert sh(sandbox, "head -c 1500000 /dev/zero > first").exit_code == 0
    with pytest.raises(MachineError, match="more than 2 MiB"):
        sandbox.write("second", "x" * 1_500_000)
    assert "No space left" in sh(sandbox, "head -c 1500000 /dev/zero > second").stderr
    assert sh(sandbox, "rm first second").exit_code == 0
    sandbox.write("second", "x" * 1_500_000)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("seq 150 | xargs touch", "more than 100 files"),
        ("truncate -s 1M x y z", "more than 2 MiB"),
        ("mkdir -p $(printf '%0200d/' $(seq 30))", "a path of more than"),
    ],
)
def test_a_command_that_leaves_too_much_is_undone(sandbox, script, reason):
    result = sh(sandbox, f"rm a.txt; {script}")
    assert result.exit_code == 137
    assert reason in result.stderr
    assert sh(sandbox, "ls").stdout == "a.txt\nsrc\n"


def test_too_many_temporary_files_are_stopped(either):
    assert "more than 100 files" in sh(either, "cd /tmp; seq 150 | xargs touch; sleep 30").stderr


def test_growth_of_an_existing_folder_is_stopped(project):
    with open_folder(project, limits=SMALL) as sandbox:
        result = sh(sandbox, "for i in $(seq 500); do head -c 500000 /dev/zero > f$i; sleep 0.02; done")
    assert "more than 2 MiB of files" in result.stderr or "more than 100 files" in result.stderr


def test_nothing_else_is_writable_or_mountable(either):
    script = (
        'for at in / /dev /etc /run /usr/lib "$0"; do touch $at/planted && echo $at; done; unshare -Urm echo mounted'
    )
    control = "touch planted && command -v unshare >/dev/null && echo ready"
    assert either.exec("sh", ["-c", f"{control}; {script}", f"{sys.prefix}/lib"]).stdout == "ready\n"


def test_files_and_keys_outside_are_not_there(either, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "hunter2")
    (tmp_path / "outside").write_text("hunter2")
    outside = [tmp_path / "outside", Path(__file__), Path(__file__).parents[3] / "pyproject.toml", "/etc/passwd"]
    assert either.exec("ls", [str(path) for path in outside]).stdout == ""
    environments = sh(either, "env; cat /proc/*/environ").stdout
    assert "HOME=/tmp" in environments
    assert "hunter2" not in environments
    assert "PYTEST" not in environments


def test_a_listener_on_loopback_cannot_be_reached(either):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = python(either, f"import socket; socket.create_connection({listener.getsockname()})")
        assert "ConnectionRefusedError" in result.stderr
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_command_has_a_localhost_of_its_own(sandbox):
    source = "from socket import *; own = create_server(('localhost', 0)); create_connection(own.getsockname()).close()"
    assert python(sandbox, source).exit_code == 0


def test_file_operations_cannot_leave_the_folder(either, tmp_path):
    (outside := tmp_path / "outside").write_text("kept")
    assert sh(either, f"ln -s {outside} file; ln -s {tmp_path} folder; ln -s .. up; ln -s file twice").exit_code == 0
    for path in (
        "../outside",
        str(outside),
        "file",
        "twice",
        "folder/outside",
        "folder/new",
        "up/outside",
        "x/../../y",
    ):
        for operation in (either.read, either.list, lambda path: either.write(path, "changed")):
            with pytest.raises(MachineError, match="outside the sandbox"):
                operation(path)
    assert outside.read_text() == "kept"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["outside", "project"]


def test_links_within_the_folder_are_followed(either):
    sh(either, "mkdir d; ln -s ../a.txt d/relative; ln -s $PWD/a.txt absolute")
    assert either.read("d/relative") == either.read("absolute") == either.read("d/../a.txt") == "one"


@pytest.mark.parametrize(
    "path", ["fifo", "loop", "src", "", "a.txt/x", "nul\0", "x" * 300, "\ud800", "x/" * 9000], ids=range(9)
)
def test_what_is_no_file_is_explained(sandbox, path):
    sh(sandbox, "mkfifo fifo; ln -s loop loop")
    with pytest.raises(MachineError):
        sandbox.read(path)
    with pytest.raises(MachineError):
        sandbox.write(path, "text")


@pytest.mark.parametrize(
    ("command", "args", "timeout"),
    [
        ("", [], 1),
        ("ls", "-l", 1),
        ("ls", [1], 1),
        ("ls", ["\0"], 1),
        ("l\0s", [], 1),
        ("ls", ["x" * MIB], 1),
        ("x" * 300, [], 0),
        ("ls", [], float("nan")),
    ],
    ids=range(8),
)
def test_a_bad_command_is_explained(sandbox, command, args, timeout):
    with pytest.raises(MachineError):
        sandbox.exec(command, args, timeout=timeout)


@pytest.mark.parametrize("command", ["no-such-program", "--version", "x" * 300])
def test_a_missing_program_exits_with_an_error(sandbox, command):
    assert sandbox.exec(command).exit_code in (2, 126, 127)


def test_unreadable_modes_hide_no_change(sandbox):
    sh(sandbox, "echo x >> src/b.py; echo y > src/new; chmod 000 src/b.py src/new src .")
    start = {"a.txt": "one", "src/b.py": "print('two')"}
    assert changes_in(sandbox, start) == {"src/b.py": "print('two')x\n", "src/new": "y\n"}
    assert sh(sandbox, "cat src/new").stdout == "y\n"


def test_an_existing_folder_changes_in_place_and_keeps_its_keys(project):
    with open_folder(project) as sandbox:
        assert (
            sh(sandbox, "echo two > b.txt; cat a.txt .env sub/.env* .machine/store; ln -s .env alias").stdout == "one"
        )
        sandbox.write("c.txt", "three")
        assert sandbox.list() == ["a.txt", "alias", "b.txt", "c.txt"]
        for path in (".env", "alias", ".machine/store"):
            with pytest.raises(MachineError, match="may hold keys"):
                sandbox.read(path)
    assert [(project / name).read_text() for name in ("b.txt", "c.txt", ".env")] == ["two\n", "three", "secret"]


def test_the_home_folder_is_no_project(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project / "sub"))
    with pytest.raises(MachineError, match="home folder"), open_folder(project):
        pass


def test_the_slot_is_held_for_commands_only_and_waiting_for_it_is_not_timed():
    events, wait = [], 4

    @contextmanager
    def slot():
        time.sleep(wait)
        events.append("taken")
        yield
        events.append("freed")

    with open_sandbox({"a": "1"}, slot) as sandbox:
        sandbox.write("b", sandbox.read("a"))
        assert events == []
        started = time.monotonic()
        result = sandbox.exec("true", timeout=wait)
        elapsed = time.monotonic() - started
        assert events == ["taken", "freed"]
    assert not result.timed_out
    assert result.seconds <= elapsed - wait


def test_a_closed_sandbox_holds_nothing_and_refuses_work():
    isolation_problem()
    with open_sandbox({}):
        pass
    descriptors = psutil.Process().num_fds()
    with open_sandbox({"a": "1"}) as sandbox:
        sandbox.exec("true")
        sandbox.exec("true")
    assert psutil.Process().num_fds() == descriptors
    with pytest.raises(MachineError, match="has ended"):
        sandbox.read("a")


def test_without_bubblewrap_only_commands_are_refused(sandbox):
    with without_bubblewrap():
        with pytest.raises(NoIsolation, match="apt install bubblewrap"):
            sandbox.exec("true")
        sandbox.write("c", sandbox.read("a.txt"))
        assert sandbox.list() == ["a.txt", "c", "src/b.py"]


def test_a_killed_worker_takes_its_commands_along_and_its_folders_are_swept(tmp_path):
    marker = uuid.uuid4().hex
    opening = (
        "import os\nfrom machine_core.sandbox.bubblewrap import open_sandbox\nwith open_sandbox({'left': ''}) as s: "
    )
    environment = os.environ | {"TMPDIR": str(tmp_path), "SCRIPT": f"m={marker}; sh -c 'sleep 60; :' $m-begun"}
    command = [sys.executable, "-c", opening + "s.exec('sh', ['-c', os.environ['SCRIPT']])"]
    with subprocess.Popen(command, env=environment) as worker:
        try:
            until(lambda: running(f"{marker}-begun"))
        finally:
            worker.kill()
    until(lambda: not running(marker))
    assert list(tmp_path.rglob("left"))
    subprocess.run([sys.executable, "-c", opening + "pass"], env=environment, check=True)
    assert not list(tmp_path.iterdir())
