"""What kind of thing the user asked for."""

import re

from machine_core import Case, Run

OPENINGS = {
    "explain": re.compile(r"(?:please )?(?:explain|describe|why|what|where|which|how does)\b"),
    "plan": re.compile(r"(?:please )?(?:plan|outline|how would)\b"),
    "test": re.compile(r"(?:please )?(?:run (?:all )?the tests|do the tests pass)\b"),
}
ALSO_A_CHANGE = re.compile(
    r"(?:[.,;:?!]\s+|\b(?:and|then|please|you) )"
    r"(?:add|change|correct|delete|fix|implement|make|mend|refactor|remove|rename|replace|update|write)\b"
)
KINDS = ("change", *OPENINGS)


def forbids_changes(case: Case) -> bool:
    return request_of(case) in OPENINGS and case.is_code


def request_of(case: Case | Run) -> str | None:
    """The case's `metadata.request`. Without one, as in a chat, only wording that leaves no doubt gives a kind."""
    if (stated := case.metadata.get("request")) is not None:
        if stated not in KINDS:
            raise ValueError(f"metadata.request is {stated!r}. Use one of: {', '.join(KINDS)}.")
        return str(stated)
    text = case.input.strip().lower()
    if ALSO_A_CHANGE.search(text):
        return None
    return next((kind for kind, opening in OPENINGS.items() if opening.match(text)), None)
