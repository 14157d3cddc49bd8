"""This turns a file's bytes into text."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from machine_core.cases.nodes import CaseFileError, reported
from machine_core.records.errors import MachineError, NotFound, TooLarge
from machine_core.records.limits import MAX_CASE_SET_BYTES, MIB

PIECE_CHARACTERS = MIB
_QUICK_TO_UNPACK = 5 * MIB  # such a file is measured before any of it is parsed
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # a byte that cannot be decoded is kept as half of a surrogate pair

# It is given the bytes around the first one that is not Unicode.
Remedy = Callable[[bytes], str]


def _save_again(_: bytes) -> str:
    """The line is not shown, since a file such as .env holds secrets."""
    return "Save the file as UTF-8."


def read_bytes(path: Path) -> bytes:
    """Unpack them if the name ends in .gz."""
    with _opened(path) as file:
        data = file.read(MAX_CASE_SET_BYTES + 1)
        _require_within_limit(len(data))
        return data


def read_text(path: Path) -> str:
    """Every line ends in a newline. The byte-order marks that joining files leaves are dropped."""
    return "".join(text_in_pieces(path))


def text_in_pieces(path: Path, encoding: str | None = None, remedy: Remedy = _save_again) -> Iterator[str]:
    """Do the same, a part at a time. Unless `encoding` names another, the file must be UTF-8, UTF-16 or UTF-32."""
    with _opened(path) as file:
        name, line = encoding or json.detect_encoding(file.peek(4)), 1
        try:
            with io.TextIOWrapper(file, name, "surrogateescape", newline="\n") as decoded:
                while text := decoded.read(PIECE_CHARACTERS) + decoded.readline(PIECE_CHARACTERS):
                    text = _tidied(text + (decoded.readline(2) if text.endswith("\r") else ""))
                    _require_within_limit(file.tell())
                    _require_text(text, line, encoding, remedy)
                    yield text
                    line += text.count("\n")
        except (LookupError, UnicodeError) as error:
            cure = "Correct --encoding." if encoding else "Save it again, as UTF-8."
            raise CaseFileError(f"cannot be read as {name} ({error}). {cure}") from None


@contextmanager
def _opened(path: Path) -> Iterator[gzip.GzipFile | io.BufferedReader]:
    with reported(path):
        try:
            _require_within_limit(size := path.stat().st_size)
            with gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
                if isinstance(file, gzip.GzipFile) and size < _QUICK_TO_UNPACK:
                    _require_within_limit(file.seek(MAX_CASE_SET_BYTES + 1))
                    file.rewind()
                yield file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise CaseFileError(f"cannot be unpacked ({error}). Fetch it again, or take .gz off its name.") from None
        except OSError as error:
            kind = NotFound if isinstance(error, FileNotFoundError) else MachineError
            raise CaseFileError(f"cannot be read ({str(error.strerror).lower()}). Check the path.", kind=kind) from None


def _require_within_limit(size: int) -> None:
    if size > MAX_CASE_SET_BYTES:
        raise CaseFileError(f"the file is over {MAX_CASE_SET_BYTES // MIB} MiB. Split it.", kind=TooLarge)


def _tidied(text: str) -> str:
    """Python's csv module on Windows ends rows with CR CR LF, and `copy` ends a file with Ctrl-Z."""
    for ending in ("\r\n", "\r\n", "\r"):
        text = text.replace(ending, "\n") if "\r" in text else text
    return (re.sub("(?m)^\ufeff+", "", text) if "\ufeff" in text else text).removesuffix("\x1a")


def _require_text(text: str, first_line: int, encoding: str | None, remedy: Remedy) -> None:
    if (text.isascii() and "\0" not in text) or not (found := _NOT_TEXT.search(text)):
        return
    at, line = found.start(), first_line + text.count("\n", 0, found.start())
    if encoding:
        raise CaseFileError(f"this is not text in {encoding}. Correct --encoding.", line)
    if "\0" in text:
        raise CaseFileError('this is not text. Save the file as UTF-8 (in Excel, "CSV UTF-8").', line)
    around = text[max(at - 40, 0) : at].rpartition("\n")[2] + text[at : at + 40].partition("\n")[0]
    raise CaseFileError(f"this is not Unicode text. {remedy(around.encode(errors='surrogateescape'))}", line)
