"""Making a folder's entries again, exactly as they were recorded."""

import os
import shutil
import stat
from collections.abc import Callable, Mapping
from functools import partial
from urllib.parse import unquote_to_bytes

from machine_core.records.files import REMOVED, FileState
from machine_core.sandbox.folder import Folder


def restore(folder: Folder, changes: Mapping[str, FileState | None], blob: Callable[[str], bytes]) -> None:
    """No command may be running in the folder, and no path may lead through a link that is kept."""
    if not changes:
        return
    root, owner = folder.descriptor, os.fstat(folder.descriptor)
    changed = {unquote_to_bytes(path): state for path, state in changes.items()}
    wanted = {path: state for path, state in changed.items() if state and state.mode != REMOVED}

    kept = set()
    for path in sorted(changed):  # a link goes before a path through it is looked at
        if not (entry := folder.entry(os.fsdecode(path))):
            continue
        if entry.kind != "folder":
            os.unlink(path, dir_fd=root)
        elif path in wanted and stat.S_ISDIR(wanted[path].mode):
            kept.add(path)
        else:
            shutil.rmtree(entry.path, dir_fd=root)
    for path in sorted(wanted):  # and so a hard link after its target
        if path not in kept:
            _make(root, path, wanted[path], blob)
        if os.geteuid() == 0:
            os.chown(path, owner.st_uid, owner.st_gid, dir_fd=root, follow_symlinks=False)
    for path, state in sorted(wanted.items(), reverse=True):  # last, since a mode may forbid writing
        os.utime(path, ns=(state.modified, state.modified), dir_fd=root, follow_symlinks=False)
        if not stat.S_ISLNK(state.mode):
            os.chmod(path, stat.S_IMODE(state.mode), dir_fd=root)


def _make(root: int, path: bytes, state: FileState, blob: Callable[[str], bytes]) -> None:
    target = unquote_to_bytes(state.target)
    if stat.S_ISDIR(state.mode):
        os.mkdir(path, dir_fd=root)
    elif stat.S_ISLNK(state.mode):
        os.symlink(target, path, dir_fd=root)
    elif not stat.S_ISREG(state.mode):
        os.mknod(path, state.mode, dir_fd=root)
    elif target:
        os.link(target, path, src_dir_fd=root, dst_dir_fd=root)
    else:
        with open(path, "xb", opener=partial(os.open, dir_fd=root)) as file:
            file.writelines(map(blob, state.blobs))
