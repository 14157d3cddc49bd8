"""A folder travels in a case as the text of a tar archive."""

import base64
import gzip
import io
import os
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from machine_core.records.errors import MachineError, TooLarge
from machine_core.records.limits import MAX_CASE_BYTES, MIB

_LEFT_OUT = frozenset({".git", ".env", ".machine", ".venv", "node_modules", "__pycache__", ".DS_Store"})
_MOST_PACKED = MAX_CASE_BYTES * 5 // 8  # base64 adds a third


def pack(folder: Path, only: Iterable[Path] | None = None, *, exactly: bool = False) -> str:
    """Pack a folder as text that can travel in a case. The same files always give the same text.

    With `exactly`, no file is left out, and each keeps its mode.
    """
    packed = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=packed, mode="wb", mtime=0) as zipped, tarfile.open(fileobj=zipped, mode="w") as tar:
            for path in only or _contents(folder, exactly):
                tar.add(path, str(path.relative_to(folder)), recursive=False, filter=_anonymous if exactly else _plain)
                if packed.tell() > _MOST_PACKED:
                    remedy = 'Put large files in an image, or name a git "repo".'
                    raise TooLarge(f"{folder} packs to more than {_MOST_PACKED // MIB} MiB. {remedy}")
    except OSError as error:
        raise MachineError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return base64.b64encode(packed.getvalue()).decode()


def tar_of(packed: str) -> bytes:
    """Give the gzipped tar archive that `pack` made."""
    return base64.b64decode(packed)


def files_in(packed: str) -> Iterator[tuple[str, bytes, bool]]:
    """Give each file's path, its content, and whether it is executable."""
    with tarfile.open(fileobj=io.BytesIO(tar_of(packed))) as tar:
        for member in tar:
            if member.isfile() and (file := tar.extractfile(member)):
                yield member.name, file.read(), bool(member.mode & 0o100)


def _contents(folder: Path, exactly: bool) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        is_private = path.name.startswith(".env.") and not path.name.endswith("example")
        if exactly or not (path.name in _LEFT_OUT or is_private):
            yield path
            if path.is_dir() and not path.is_symlink():
                yield from _contents(path, exactly)


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mtime = 1_000_000_000  # zip, and so a wheel, refuses a date before 1980
    return member


def _plain(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mode = 0o755 if member.mode & os.X_OK << 6 else 0o644
    return _anonymous(member)
