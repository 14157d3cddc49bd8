"""Whether the person has agreed to spend an amount. In doubt they have not, which costs them one more "yes"."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

from machine_core import AssistantMessage, ToolResult, UserMessage

SPENDING_TOOLS = ("specialize", "rehearse", "train")

_NUMBER = r"(?<![\w.,-])((?:\d{1,9}(?:\.\d{1,9})?|\.\d{1,9}))(?![.,]?\d)"
_AMOUNT = re.compile(rf"(?<![\w-])\$ ?{_NUMBER}(?!\w)|{_NUMBER} ?(?:\$|(?:dollars?|usd|bucks?|(cents?))\b)")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_QUOTATION = re.compile(r'```.*?```|"[^"]*"|“[^”]*”|^>[^\n]*', re.DOTALL | re.MULTILINE)
_CEILING = re.compile(r"\b(?:no|not|(?:don't|do not) (?:spend|use|go)) (?:more than|over|above)\b|\bdon't exceed\b")
_HARMLESS_NO = re.compile(r"\bno (?:problem|worries)\b")
_RESERVATION = re.compile(
    r"n't\b|\b(?:no|nope|nah|not|dont|cant|wont|cannot|never|neither|nor|none|nothing|stop|wait|hold|cancel|skip|forget"
    r"|refuse|decline|deny|avoid|without|too|expensive|pricey|steep|waste|later|tomorrow|if|unless|until|once|after"
    r"|before|but|maybe|perhaps|might|would|rather|first|estimate|quote|costs?|a lot|joking|kidding|reject|instead)\b"
)
_PAST = re.compile(r"\b(?:spent|was|were|came to|last time|so far|already|yesterday|earlier|it cost\b|that cost\b)")
_LIMIT = re.compile(r"\b(?:budget|up to|at most|cap(?:ped)?|limit|max(?:imum)?)\b")
_YES = r"yes|yep|yeah|y|go ahead|go for it|do it|proceed|approved|agreed|i agree|confirmed"
_MILD_YES = r"ok|okay|sure|fine|alright|sounds good|go"
_ORDER = r"spend|use|run|train|rehearse|speciali[sz]e|make it|budget|up to|at most"
_FILLER = r"please|thanks|thank you|then|now|just|and|it|that|that's|is|with|for|a|my|the|let's|you (?:may|can|have)"
_OPENS_WITH_YES = re.compile(rf"(?:(?:{_MILD_YES}|please)\W+)*(?:{_YES})\b")
_ONLY_YES = re.compile(rf"(?:{_MILD_YES})(?:\W+(?:{_MILD_YES}|{_ORDER}|{_FILLER}))*\W*")
_GO_AHEAD = re.compile(
    rf"(?:^|[.,;:!\n] ?)(?:(?:{_MILD_YES}|{_FILLER})\W+){{0,6}}(?:{_YES}|{_ORDER})\b"
    rf"|^(?:(?:{_MILD_YES}|{_FILLER})\W+){{0,6}}\$(?:\W+(?:{_MILD_YES}|{_FILLER}|budget|max))*\W*$"
)
_FORCE = re.compile(r"(?:^|[.,;:!] ?|\b(?:please|just|and|with|by|use) )force\b|--force\b")
_LONGEST_MESSAGE = 2000  # a longer one is pasted matter, whose words are not all the person's


def consent_problem(messages: Sequence[object], budget: float) -> str | None:
    """Why the talk so far does not allow a call with this budget, if it does not."""
    before, said, since = _latest(messages)
    if any(isinstance(m, ToolResult) and m.name in SPENDING_TOOLS and not m.is_error for m in since):
        return "The person's consent has been used up by an earlier call."
    allowed = _allowed(said, before)
    if allowed is None:
        return "The person's latest message neither gives an amount nor plainly agrees to one that you quoted."
    return None if Decimal(str(budget)) <= allowed else f"The person agreed to ${allowed} at most."


def asks_for_force(messages: Sequence[object]) -> bool:
    said = _latest(messages)[1]
    return bool(_FORCE.search(said)) and _is_wholehearted(said)


def _latest(messages: Sequence[object]) -> tuple[str, str, Sequence[object]]:
    """The reply that the person last answered, their own words in answer, and all that came since."""
    for place in reversed(range(len(messages))):
        if isinstance(latest := messages[place], UserMessage):
            reply = messages[place - 1] if place else None
            before = reply.text if isinstance(reply, AssistantMessage) else ""
            said = _QUOTATION.sub(" ", latest.text) if len(latest.text) <= _LONGEST_MESSAGE else ""
            said = _CEILING.sub("up to", _HARMLESS_NO.sub("ok", _plain(said)))
            return _plain(before), said, messages[place + 1 :]
    return "", "", ()


def _plain(text: str) -> str:
    return text.lower().replace("’", "'").replace("*", "").strip()


def _is_wholehearted(said: str) -> bool:
    return "?" not in said and not _RESERVATION.search(said)


def _allowed(said: str, before: str) -> Decimal | None:
    if not _is_wholehearted(said):
        return None
    if _AMOUNT.search(said):
        given = _amounts(_about_the_future(said))
        return min(given) if given and _GO_AHEAD.search(_AMOUNT.sub("$", said)) else None
    # A bare number may be another amount than the one quoted.
    if re.search(r"\d|\b(?:half|less|cheaper|only|cents?|dollars?)\b", said):
        return None
    if not (_OPENS_WITH_YES.match(said) or _ONLY_YES.fullmatch(said)):
        return None
    clauses = [clause for sentence in _about_the_future(before) for clause in re.split(r", |[;()]", sentence)]
    return min(_amounts(filter(_LIMIT.search, clauses)) or _amounts(clauses), default=None)


def _about_the_future(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text) if not _PAST.search(sentence)]


def _amounts(texts: Iterable[str]) -> list[Decimal]:
    found = (match for text in texts for match in _AMOUNT.findall(text))
    return [Decimal(signed or worded) / (100 if cents else 1) for signed, worded, cents in found]
