"""From a file's bytes to text, in whichever encoding an editor or a spreadsheet chose."""

import codecs
import re
from pathlib import Path

from machine_core.cases.problems import Problem, line_at, reported
from machine_core.records.errors import NotFound, TooLarge
from machine_core.records.limits import MAX_CASE_SET_BYTES, MIB

_SAVE_AS_UTF8 = 'Save the file as UTF-8 (in Excel, "CSV UTF-8").'
_BINARY_FORMATS = {
    b"PK\x03\x04": 'a workbook (.xlsx, .ods) or a zip archive. Save the sheet as "CSV UTF-8", or unpack it.',
    b"\xd0\xcf\x11\xe0": 'an Excel workbook (.xls), not text. Save the sheet as "CSV UTF-8".',
    b"\x1f\x8b": "compressed with gzip. Unpack it first.",
    b"PAR1\x15": "a Parquet file, not text. Export it as JSON Lines.",
    b"%PDF-": "a PDF, not text. Save its content as plain text.",
    b"{\\rtf": "rich text. Save it as plain text.",
}
# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_NEVER_IN_CP1252_TEXT = re.compile(
    rb"""
      [\xc2\xc3][\x80-\xbf] | \xe2[\x80-\x9e][\x80-\xbf] | \xf0\x9f  # UTF-8 with a stray byte elsewhere
    | (?:[\x82\x83][\x40-\xf1]){3}                                   # Japanese kana
    | [a-z][\x83\x88\x8a\x8e\x9f] | [a-z][\x82\x84\x87][a-z]         # an accent from an old Mac or from DOS
    """,
    re.VERBOSE,
)
_WORD_WITHOUT_ASCII = re.compile(rb"[\xa1-\xff]{4,}")


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, UTF-16, UTF-32 or cp1252, with every line ending as a newline."""
    with reported(path):
        text = _with_newlines(_decode(_read_bytes(path)))
        if "\0" in text:
            raise Problem(
                f"there is a NUL character, as in binary data. Remove it. {_SAVE_AS_UTF8}",
                line_at(text, text.index("\0")),
            )
        # A second byte-order mark comes from saving twice, and Ctrl-Z from `copy` on Windows.
        return text.lstrip("\ufeff").removesuffix("\x1a")


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CASE_SET_BYTES + 1)
    except FileNotFoundError:
        raise Problem("there is no such file. Check the path.", kind=NotFound) from None
    except OSError as error:
        raise Problem(f"cannot be read ({error.strerror}). Name a file that you may read.") from None
    if len(content) > MAX_CASE_SET_BYTES:
        raise Problem(f"the file is larger than {MAX_CASE_SET_BYTES // MIB} MiB. Split it.", kind=TooLarge)
    return content


def _decode(content: bytes) -> str:
    for signature, description in _BINARY_FORMATS.items():
        if content.startswith(signature):
            raise Problem(f"this is {description}")
    declared = _evident_encoding(content)
    try:
        return content.decode(declared or "utf-8")
    except UnicodeDecodeError as error:
        if declared is None and _could_be_cp1252(content):
            try:
                return content.decode("cp1252")
            except UnicodeDecodeError:
                pass
        before = _with_newlines(content[: error.start].decode(declared or "utf-8"))
        cause = f"this is not valid {declared.upper()}" if declared else "the encoding is unknown, or two are mixed"
        raise Problem(
            f"{cause} (byte 0x{content[error.start]:02X}). {_SAVE_AS_UTF8}", line_at(before, len(before))
        ) from None


def _could_be_cp1252(content: bytes) -> bool:
    """Almost any bytes decode as cp1252, so look for what Western text does not hold."""
    words = {word for word in _WORD_WITHOUT_ASCII.findall(content) if len(set(word)) > 2}
    letters = b"".join(words)
    # A little of this is "äöüß". More, or with the byte of a Cyrillic R, is another alphabet.
    is_other_alphabet = len(letters) >= 12 or b"\xf0" in letters
    return not is_other_alphabet and not _NEVER_IN_CP1252_TEXT.search(content)


def _evident_encoding(content: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    # Unmarked UTF-16 shows in the zero half of each ASCII character, which always falls on the same side.
    start = content[:4096]
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(4 * min(even, odd), len(start) // 10, min(len(start) // 3, 8)):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _with_newlines(text: str) -> str:
    # Python's csv module on Windows ends rows with CR CR LF unless it is told not to.
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
