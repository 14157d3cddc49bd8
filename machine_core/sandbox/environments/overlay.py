"""An environment's layers lie under a writable one, in a namespace that only our descriptors keep alive.

The writable layer is a tmpfs of a fixed size, the one quota open to an ordinary user. It is mounted once for the whole
run, so commands and file operations see the same files, and the kernel frees it when the worker ends, however it ends.
"""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from machine_core.records.text import excerpt
from machine_core.sandbox.backend import Limits, SandboxFault
from machine_core.sandbox.bubblewrap.command_line import as_options, resource_limits, sandbox_user
from machine_core.sandbox.bubblewrap.programs import SYSTEM_PATH
from machine_core.sandbox.commands import run_on_host
from machine_core.sandbox.folder import Folder

STAGE = "/dev/shm"  # any folder that every user can reach would do: the mounts cover it only in their own namespace
ROOT = f"{STAGE}/root"
UPPER = f"{STAGE}/disk/upper"
SPARE = f"{STAGE}/disk/spare"  # under the same quota, but no part of the changes

_MOUNT = f"""
size=$1 lower=$2 options=$3 owner=$4
mount -t tmpfs -o mode=755 stage {STAGE}
mkdir {STAGE}/disk {STAGE}/base {STAGE}/empty {ROOT}
mount -t tmpfs -o "$size" disk {STAGE}/disk
mkdir {UPPER} {SPARE} {STAGE}/disk/work
chown "$owner" {UPPER}
mount -t overlay -o "nosuid,$options,lowerdir=$lower:{STAGE}/empty" base {STAGE}/base
mount -t overlay -o "nosuid,$options,lowerdir=$lower,upperdir={UPPER},workdir={STAGE}/disk/work" root {ROOT}
echo; read done || :
"""
_SHARE = 'while [ $# -gt 0 ]; do [ -d "$1" ] || : >"$2"; mount --rbind -o X-mount.mkdir "$1" "$2"; shift 2; done'
_HOST = {"PATH": SYSTEM_PATH}


class Overlay:
    """`layers` are folders in `cache`, the top one first."""

    def __init__(self, cache: Path, layers: Sequence[str], limits: Limits) -> None:
        self._limits = limits
        self._is_root = os.geteuid() == 0
        self._shared: dict[Path, str] = {}
        size = f"size={limits.disk_bytes},nr_inodes={2 * limits.files + 1000}"
        # Without these, a change could be held as a mere reference to a lower layer.
        options = "redirect_dir=off,metacopy=off,index=off" if self._is_root else "userxattr"
        owner = "{}:{}".format(*sandbox_user()) if self._is_root else "0:0"
        unshare = ["unshare", "--mount", *([] if self._is_root else ["--map-root-user"])]
        command = [*unshare, "sh", "-ec", _MOUNT, "mount", size, ":".join(layers), options, owner]
        pipe = subprocess.PIPE
        with (
            subprocess.Popen(command, cwd=cache, env=_HOST, umask=0o22, stdin=pipe, stdout=pipe, stderr=pipe) as holder,
            ExitStack() as held,
        ):
            assert holder.stdout and holder.stderr
            if not holder.stdout.read(1):
                raise SandboxFault(
                    f"The environment could not be mounted: {excerpt(holder.stderr.read().decode(), 300)} "
                    "docs/how-to/environments.md says what it needs."
                )
            self._namespaces = {
                kind: held.enter_context(Path(f"/proc/{holder.pid}/ns/{name}").open("rb")).fileno()
                for kind, name in {"mount": "mnt", **({} if self._is_root else {"user": "user"})}.items()
            }
            self.root, self.upper, self.base = (
                Folder(f"/proc/{holder.pid}/root{path}", mount_point="") for path in (ROOT, UPPER, f"{STAGE}/base")
            )
            for folder in (self.root, self.upper, self.base):
                held.enter_context(closing(folder))
            self._held = held.pop_all()

    def close(self) -> None:
        self._held.close()

    @property
    def entering(self) -> list[str]:
        """A program of the host's is started through this, to see the mounts."""
        namespaces = (f"--{kind}=/proc/{os.getpid()}/fd/{held}" for kind, held in self._namespaces.items())
        return [_program("nsenter"), *namespaces, "--preserve-credentials", "--"]

    def share(self, paths: Sequence[Path]) -> list[str]:
        """Say where bubblewrap finds these of the host's. They may lie in root's home, and it never runs as root."""
        if not self._is_root:
            return list(map(str, paths))
        words = []
        for path in paths:
            if path not in self._shared:
                self._shared[path] = f"{STAGE}/shared-{len(self._shared)}"
                words += [str(path), self._shared[path]]
        if words:
            self._on_host(["sh", "-ec", _SHARE, "share", *words])
        return [self._shared[path] for path in paths]

    def remove(self, paths: Sequence[str]) -> None:
        """No path may lead through a link."""
        self._on_host(["xargs", "-0", "rm", "-rf"], b"\0".join(os.fsencode(f"{ROOT}/{path}") for path in paths))

    def command_line(
        self, command: Sequence[str], variables: Mapping[str, str], options: Sequence[str] = ()
    ) -> list[str]:
        """The command is root inside, with no capabilities. Outside it is the sandbox's user."""
        user = sandbox_user()
        step_down = [_program("setpriv"), f"--reuid={user.uid}", f"--regid={user.gid}", "--clear-groups"]
        return [
            *self.entering,
            *(step_down if self._is_root else []),
            *(_program("prlimit"), *resource_limits(self._limits), "--"),
            shutil.which("bwrap") or "bwrap",
            *("--unshare-all", "--unshare-user", "--disable-userns", "--uid", "0", "--gid", "0", "--cap-drop", "ALL"),
            *("--die-with-parent", "--new-session", "--hostname", "sandbox", "--clearenv", *as_options(variables)),
            *("--bind", ROOT, "/", "--proc", "/proc", "--dev", "/dev"),
            *("--perms", "1777", "--size", str(self._limits.disk_bytes), "--tmpfs", "/dev/shm"),
            *(*options, "--remount-ro", "/dev", "--chdir", "/", "--", *command),
        ]

    def _on_host(self, command: Sequence[str], input: bytes = b"") -> None:
        run_on_host([*self.entering, *command], "The environment failed", input=input, env=_HOST)


def _program(name: str) -> str:
    """Name it in full, since a command line is started with no variables."""
    return shutil.which(name, path=SYSTEM_PATH) or name
