"""From a file's bytes to text."""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from machine_core.cases.errors import CaseFileError, reported
from machine_core.records.errors import MachineError, NotFound, TooLarge
from machine_core.records.limits import MAX_CASE_SET_BYTES, MIB

PIECE_BYTES = MIB
_REMEDY = 'Save it as UTF-8 text (in Excel, "CSV UTF-8"). For cases, --encoding can name another, such as cp1251.'


def read_bytes(path: Path) -> bytes:
    """Unpacked, if the name ends in .gz."""
    return b"".join(_pieces(path, MAX_CASE_SET_BYTES + 1))


def read_text(path: Path, encoding: str | None = None) -> str:
    """Every line ends in a newline. The byte-order marks that joining files leaves are dropped."""
    return _decoded(read_bytes(path), path, encoding)


def text_in_pieces(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The same, some whole lines at a time."""
    return (_decoded(piece, path, encoding) for piece in _pieces(path, PIECE_BYTES))


def _pieces(path: Path, size: int) -> Iterator[bytes]:
    with reported(path):
        try:
            with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
                left = MAX_CASE_SET_BYTES + 1
                while piece := file.read(min(size, left)):
                    read_on = file.read if b"\0" in piece else file.readline  # UTF-16 has other line ends
                    piece += read_on(left - len(piece))
                    if not (left := left - len(piece)):
                        limit = f"{MAX_CASE_SET_BYTES // MIB} MiB"
                        raise CaseFileError(f"the file is over {limit}. Split it.", kind=TooLarge)
                    yield piece
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise CaseFileError(f"cannot be unpacked ({error}). Fetch it again, or take .gz off its name.") from None
        except OSError as error:
            kind = NotFound if isinstance(error, FileNotFoundError) else MachineError
            raise CaseFileError(f"cannot be read ({str(error.strerror).lower()}). Check the path.", kind=kind) from None


def _decoded(data: bytes, path: Path, encoding: str | None) -> str:
    with reported(path):
        try:
            text = data.decode(encoding or "utf-8")  # the detector would read some UTF-8, such as "€15", as cp1252
        except (LookupError, ValueError) as error:
            if encoding:
                raise CaseFileError(f"cannot be read as {encoding} ({error}). Correct --encoding.") from None
            from charset_normalizer import from_bytes

            text = str(from_bytes(data, cp_isolation=["utf_16", "utf_32", "cp1252"]).best() or "\0")
        if "\0" in text:
            raise CaseFileError(f"this is not text in UTF-8, UTF-16 or Windows-1252. {_REMEDY}")
    # Python's csv module on Windows ends rows with CR CR LF, and `copy` ends a file with Ctrl-Z.
    return re.sub("(?m)^\ufeff+", "", re.sub("\r\r\n|\r\n?", "\n", text)).removesuffix("\x1a")
