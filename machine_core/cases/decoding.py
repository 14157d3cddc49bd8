"""From a file's bytes to text."""

import gzip
import re
import zlib
from pathlib import Path

from machine_core.cases.errors import CaseFileError, reported
from machine_core.records.errors import MachineError, NotFound, TooLarge
from machine_core.records.limits import MAX_CASE_SET_BYTES, MIB

_REMEDY = 'Save it as UTF-8 text (in Excel, "CSV UTF-8"). For cases, --encoding can name another, such as cp1251.'


def read_bytes(path: Path) -> bytes:
    """Unpacked, if the name ends in .gz."""
    with reported(path):
        try:
            with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
                if len(data := file.read(MAX_CASE_SET_BYTES + 1)) > MAX_CASE_SET_BYTES:
                    raise CaseFileError(f"the file is over {MAX_CASE_SET_BYTES // MIB} MiB. Split it.", kind=TooLarge)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise CaseFileError(f"cannot be unpacked ({error}). Fetch it again, or take .gz off its name.") from None
        except OSError as error:
            kind = NotFound if isinstance(error, FileNotFoundError) else MachineError
            raise CaseFileError(f"cannot be read ({str(error.strerror).lower()}). Check the path.", kind=kind) from None
    return data


def read_text(path: Path, encoding: str | None = None) -> str:
    """Every line ends in a newline. The byte-order marks that joining files leaves are dropped."""
    data = read_bytes(path)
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
