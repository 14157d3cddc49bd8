"""This writes the command line that puts one command in isolation, and tells whether that works on this computer."""

import os
import platform
import resource
import shutil
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from machine_core.records.limits import LONGEST_TIMEOUT, MIB
from machine_core.records.text import excerpt
from machine_core.sandbox.backend import Limits, NoIsolation, SandboxFault
from machine_core.sandbox.bubblewrap.process import ready_process
from machine_core.sandbox.bubblewrap.programs import EXTRA_FOLDERS_VARIABLE, SYSTEM_PATH, Programs, programs_for
from machine_core.sandbox.folder import MOUNT_POINT
from machine_core.sandbox.git_trust import repository_elsewhere
from machine_core.sandbox.protection import Mount
from machine_core.sandbox.protocol import CommandResult
from machine_core.sandbox.scratch import scratch_folder

SCRATCH_MOUNTS = ("/tmp", "/dev/shm")
HOSTS = Path(__file__).with_name("hosts")

_NOBODY = 65534
_LINKS = "/run/programs"
_OPEN_FILES = 4096
_UNTOUCHED_MEMORY = 4096 * MIB  # runtimes map far more than they use
USUAL_VARIABLES = {
    "HOME": "/tmp",
    "USER": "sandbox",
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "NO_COLOR": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
    # Else these start a thread for each of the host's cores, and threads count as processes.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
# Say that the sandbox stands, then wait for the word to start. If memory runs out, the kernel kills this first.
HANDSHAKE = '{ echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null; echo; read go && exec "$@"'


class User(NamedTuple):
    uid: int
    gid: int


def sandbox_user() -> User:
    return User(_NOBODY, _NOBODY) if os.geteuid() == 0 else User(os.geteuid(), os.getegid())


def empty_folder(limits: Limits) -> list[str]:
    return ["--size", str(limits.disk_bytes), "--tmpfs", MOUNT_POINT]


def host_folder(folder: Path, mounts: Mapping[str, Mount]) -> list[str]:
    options = ["--bind", str(folder), MOUNT_POINT]
    if repository := repository_elsewhere(folder):
        options += [part for above in reversed(repository.parents[:-1]) for part in ("--dir", str(above))]
        options += ["--ro-bind", str(repository), str(repository)]
    for path, mount in mounts.items():
        inside = str(Path(MOUNT_POINT, path))
        if mount == "hidden":
            options += _blank(inside) if (folder / path).is_dir() else ["--ro-bind", str(_empty_file()), inside]
        else:
            options += ["--bind" if mount == "pinned" else "--ro-bind", str(folder / path), inside]
    return options


def _empty_file() -> Path:
    """With /dev/null in the place of a tracked file, `git diff` would fail."""
    (path := scratch_folder() / "empty").touch()
    return path


def command_line(
    command: str,
    args: Sequence[str],
    folder_options: Sequence[str],
    owner: User,
    limits: Limits,
    *,
    with_input: bool = False,
) -> list[str]:
    """Run as the folder's `owner` when we are root, and as ourselves otherwise."""
    programs = programs_for(command, args)
    namespaces, demotion = _identity(owner)
    return [
        shutil.which("bwrap") or "bwrap",
        *("--unshare-ipc", "--unshare-pid", "--unshare-net", "--unshare-uts", "--unshare-cgroup-try"),
        *("--cap-drop", "ALL", *namespaces),
        *("--die-with-parent", "--new-session", "--hostname", "sandbox"),
        *_environment(programs),
        *("--proc", "/proc", "--dev", "/dev"),
        *(
            part
            for at in SCRATCH_MOUNTS
            for part in ("--perms", "1777", "--size", str(limits.disk_bytes), "--tmpfs", at)
        ),
        *_read_only(programs),
        *("--ro-bind", str(HOSTS), "/etc/hosts"),
        *folder_options,
        *("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", MOUNT_POINT, "--"),
        *demotion,
        *("prlimit", f"--nproc={limits.processes}", *resource_limits(limits)),
        *("--", "sh", "-c", HANDSHAKE if with_input else f"{HANDSHAKE} </dev/null", "sandbox", command, *args),
    ]


def resource_limits(limits: Limits) -> list[str]:
    """Give them as options of prlimit."""
    open_files = min(_OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    data = limits.memory_bytes + _UNTOUCHED_MEMORY
    return ["--core=0", f"--fsize={limits.disk_bytes}", f"--nofile={open_files}", f"--data={data}"]


def as_options(variables: Mapping[str, str]) -> list[str]:
    return [part for name, value in variables.items() for part in ("--setenv", name, value)]


def _identity(owner: User) -> tuple[list[str], list[str]]:
    """Give options for bubblewrap, and the programs to run the command through."""
    if os.geteuid() != 0 or owner.uid == 0:
        return ["--unshare-user", "--disable-userns"], []
    # Root is exempt from the process limit, but only root may reach a Python in its home. So root builds the sandbox
    # and steps down inside. The last user namespace gives the command a process count of its own and, since it
    # maps no user, bars it from making another in which to mount things.
    capabilities = ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_DAC_READ_SEARCH"]
    step_down = ["setpriv", f"--reuid={owner.uid}", f"--regid={owner.gid}", "--clear-groups", "--inh-caps=-all"]
    return capabilities, [*step_down, "unshare", "--user"]


def _environment(programs: Programs) -> list[str]:
    path = ":".join([_LINKS, *map(str, programs.search_path), SYSTEM_PATH])
    variables = USUAL_VARIABLES | programs.environment | {"PATH": path}
    return ["--clearenv", *as_options(variables)]


def _read_only(programs: Programs) -> list[str]:
    # Left to itself, bubblewrap makes the folders above a mount for their owner alone.
    above = {parent for folder in (*programs.folders, Path(_LINKS, "_")) for parent in folder.parents[:-1]}
    options = [part for folder in sorted(above) for part in ("--dir", str(folder))]
    options += [part for folder in programs.folders for part in ("--ro-bind", str(folder), str(folder))]
    options += [part for name, file in programs.links.items() for part in ("--symlink", str(file), f"{_LINKS}/{name}")]
    return options + [part for folder in programs.concealed for part in _blank(str(folder))]


def _blank(folder: str) -> list[str]:
    return ["--tmpfs", folder, "--remount-ro", folder]


@cache
def isolation_problem() -> str | None:
    """Say why commands are refused here, with the remedy."""
    if platform.system() != "Linux":
        return "Commands run only in a sandbox, which needs Linux. Use a Linux virtual machine, or a team server."
    if not shutil.which("bwrap"):
        return "Commands run only in a sandbox, which needs bubblewrap. Install it, as with `apt install bubblewrap`."
    try:
        python = _start_python()
    except (SandboxFault, OSError) as fault:
        return (
            f"Commands run only in a sandbox, and none can be made here. {str(fault).rstrip('.')}. It needs "
            "bubblewrap 0.8 or later, util-linux, and leave to make user namespaces: see docs/reference/sandbox.md."
        )
    if python.exit_code:
        return (
            f"Commands run only in a sandbox, and Python does not start in one: {excerpt(python.stderr, 200)}. Let "
            f"every user read {sys.prefix}, and name any other folder it needs in {EXTRA_FOLDERS_VARIABLE}."
        )
    return None


def _start_python() -> CommandResult:
    limits = Limits()
    with ready_process(command_line("python", ["-c", ""], empty_folder(limits), sandbox_user(), limits)) as process:
        os.statvfs(process.root / "tmp")  # files and limits depend on our seeing in
        return process.run(LONGEST_TIMEOUT, limits.output_bytes, lambda: None)


def require_isolation() -> None:
    if problem := isolation_problem():
        raise NoIsolation(problem)
