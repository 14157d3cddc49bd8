"""These functions tell when two cases are the same one, whatever their ids."""

import hashlib
from collections.abc import Callable, Iterable

from machine_core.records.case import Case


def plain(text: str) -> str:
    """Remove the differences of letter case and spacing."""
    return " ".join(text.casefold().split())


def fingerprint(case: Case) -> bytes:
    """Hash what the agent is given."""
    return hashlib.sha256(ascii((plain(case.input), sorted(case.files.items()))).encode()).digest()


def identity(case: Case) -> bytes:
    """This is finer than the fingerprint. The same words after another chat, or by another image, are another case."""
    chat = [(message.role, plain(message.text), [*map(repr, message.content)]) for message in case.input_messages]
    return hashlib.sha256(ascii((fingerprint(case), chat, case.follow_ups)).encode()).digest()


def also_in(cases: Iterable[Case], others: Iterable[Case], by: Callable[[Case], bytes] = fingerprint) -> list[Case]:
    known = set(map(by, others))
    return [case for case in cases if by(case) in known]
