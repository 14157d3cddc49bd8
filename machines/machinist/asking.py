"""Only the person's answer to a direct question lets a tool spend or change anything. No words in the chat do."""

import json

from machine_core import MachineError, Person

DECLINED = "Nothing was done, because the person"

_LONGEST_QUOTE = 200


def require_person(person: Person | None) -> Person:
    if person is None:
        raise MachineError(f"{DECLINED} cannot be asked: this is a suite, not a chat.")
    return person


def require_yes(person: Person, question: str) -> None:
    if not person.confirm(question):
        raise MachineError(f"{DECLINED} did not say yes, or is not there. Ask again only if they tell you to.")


def quoted(text: str) -> str:
    """The model's words stand in quotes on one line, so that they cannot pass for part of our question."""
    return json.dumps(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}...", ensure_ascii=False)
