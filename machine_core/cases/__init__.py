"""Reading cases as people save them. docs/cases.md describes what is read and what is refused."""

from machine_core.cases.decoding import read_text
from machine_core.cases.hidden import attach_hidden
from machine_core.cases.reading import SUFFIXES, parse_cases, read_cases

__all__ = ["SUFFIXES", "attach_hidden", "parse_cases", "read_cases", "read_text"]
