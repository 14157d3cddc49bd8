"""Reading which of some lettered choices is meant."""

import re

_LISTED = re.compile(r"(?m)^\(?([A-Z])[).] +(.+)$")
_MARKER = re.compile(
    r"(?i:\banswer(?: is| would be)?\b[: ]*|\b(?:correct|best) (?:option|choice)(?: is)?[: ]*)|\\boxed\{"
)
# "A" and "I" are words too, so before another word they need a bracket or a stop.
_LETTER = re.compile(
    r"\s*(?i:option |choice |\\text\{)?(?:\(([A-Za-z])\)|([B-HJ-Z]\b|[AI]\b(?! [a-z]|['’])|[a-z](?=[.)]?\s*$)))"
)
_HEDGE = re.compile(r"[).]? ?(?:,|/|or|and) ?\(?[A-Z]\b(?! [a-z])")


def final_choice(reply: str, choices: dict[str, str]) -> str | None:
    """After the last answer marker; else a reply that opens with, or ends in a line of, one label or choice."""
    text = re.sub(r"[*`$]", "", reply).strip()
    unmarked = [text.rpartition("\n")[2], text] if len(dict(_LISTED.findall(text))) < 2 else []
    for said in [*reversed(_MARKER.split(text)[1:]), *unmarked]:
        line = said.strip().partition("\n")[0]
        if (found := _LETTER.match(line)) and (label := (found[1] or found[2]).upper()) in (choices or label):
            return None if _HEDGE.match(line, found.end()) else label
        bare = line.strip(" .()}").casefold()
        if named := [label for label, choice in choices.items() if bare in (label, choice.strip(" .").casefold())]:
            return named[0] if bare and len(named) == 1 else None
    bracketed = set(re.findall(r"\(([A-Z])\)", text))
    return bracketed.pop() if len(bracketed) == 1 else None
