"""This reads which of a question's choices a reply picks. Every letter is read by the same rules, A and I included."""

import re
from typing import NamedTuple

from machine_core.grading.answers import AND, BECAUSE, NOT, OR, PERHAPS, Reply, Statement, spaced, without_markup

_LONGEST = 2000  # A pick and its hedges are looked for in this many characters.
_CYRILLIC_TWINS = str.maketrans("\u0410\u0412\u0421\u0415", "ABCE")

# These may stand between a marker and its label, as in "Answer: I think it is option (B)".
_OPEN, _CLOSE = r"""[\s(\[{<"':>#•→✅✓✔👉-]""", r"""[)\]}>"']"""
_NOUN = r"(?i:\b(?:the )?(?:options?|choices?|letter|letra|answer|opción|opção|вариант)\b|选项)"
_I_THINK = (
    r"(?i:\bI(?:'d|'ll|'m| would| will| am)? (?:think|believe|say|choose|pick|select|go(?:ing)? with)\b(?: that)?)"
)
_FILLER = re.compile(
    rf"(?>{_OPEN}|{_NOUN}|{PERHAPS}|{_I_THINK}|(?i:\b(?:it's|it is|both|therefore|thus|la|die)\b,?))*+"
)

# A letter inside "B-cell", "F(x)" or "E = 3" is no label. A bare letter is one only before a word that can follow a
# label, which leaves out "A city", "I think" and "B cells".
_LABEL = re.compile(rf"(\d\d?|[^\W_])(?!\w|[-'.]\w|[.,]\d|\(\w\)| ?[=^+%])({_CLOSE}*+)")
_VERB = r"(?:is|are|was|has|does|seems|looks|appears|fits|best|matches|(?:would|should|must|might|could|may|will) be)\b"
_JOINS = f"{OR}|{AND}|{BECAUSE}"
_AFTER_LABEL = re.compile(
    rf" (?:{_VERB}|{_JOINS}|{NOT}\b|(?:as|but|which|while|whereas|for|so|if|given that|due to|based on|according|here"
    r"|though|although|rather|instead|then|with|in|by|from|when|ist|est|es|car|da)\b|[a-z]{3,}ly\W*+\Z)"
)

# These reject a choice, as in "B is wrong" and "not B".
_DENIED = re.compile(
    rf"(?i)[ :,(-]*+(?:(?:is|are|was|(?:would|may|might) be|seems) )?(?:also |{PERHAPS} )?(?:wrong|incorrect|false)\b"
    r"| (?:(?:is|are|was|does|can|would) ?(?:not|n't)|can't)\b"
)
_NEGATION = re.compile(rf"{NOT}(?: be)? {_OPEN}{{0,3}}(?:{_NOUN} \(?)?\Z")

# These join several choices, or list them.
_JOINER = re.compile(rf"(?P<hedge>,? ?\(?(?:{OR}|(?:but )?{PERHAPS})|[/|])|,? ?{AND}|[,;+]")
_ASIDE_END = re.compile(rf"\. |\n|{BECAUSE}|{NOT}\b|\b(?:but|which|while|whereas)\b|\(\w\)")
_LISTED = re.compile(r"(?m)^[ #•-]{0,4}(?i:option )?\(?([A-Z])[).:] +\S")
_RUN = re.compile(r"(?:\(?[A-Z]\)?\s?){2,26}\W*+")

# These point at a choice in a reply that has no marker, as in "most likely C" and "C is correct".
_SUGGESTS = re.compile(
    rf"(?im){PERHAPS}|{_I_THINK}|\b(?:answer|closest(?: to| \w+ is| is)?|corresponds to|matches|choose|select)\b"
    r"|\b(?:it's|it is|(?:must|would|should|could|might) be|leaves|but|so|therefore|thus|hence)\b,?"
    r"|^(?:option|choice):|选择?"
)
_APPROVED = re.compile(
    rf"(?i)[.:)]? ?(?:(?:is|seems|ist|est|es) (?:the |my |{PERHAPS} ){{0,2}}"
    r"(?:correct|right|best|closest|answer|richtig)|[(-]? ?correct\b|正确|が正|[✅✓✔])"
)
_LEADS_TO_THE_END = re.compile(r"(?<!wrong)(?<!correct)(?: is| are|[:;.]) ")
_CANDIDATE = re.compile(r"(?<![\w°'/^])(?<!\w\()[A-Z](?!\w)")


class Pick(NamedTuple):
    labels: tuple[str, ...]
    is_hedge: bool = False  # The reply says "or", and so asserts none of them.

    def __str__(self) -> str:
        return (" or " if self.is_hedge else " and ").join(self.labels)


class _Mention(NamedTuple):
    label: str
    end: int
    is_set_off: bool  # It has a bracket, or its choice's text.


def final_choice(reply: Reply, choices: dict[str, str]) -> Pick | None:
    reader = _Reader(choices)
    if reply.is_cut_off and (only := reply.text.strip()) in choices:  # A cap of one token leaves room for no more.
        return Pick((only,))
    # A stated letter that is not on offer is a wrong answer, and not a missing one.
    return reply.answer(reader.stated, reader.implied) or reply.answer(_Reader({}).stated, lambda _: None)


def _plain(text: str) -> str:
    return without_markup(re.sub(r"\*|(?<!\w)_++|(?<!_)_++(?![\w{])", "", text)).strip()


class _Reader:
    def __init__(self, choices: dict[str, str]) -> None:
        self._texts = {label: _plain(spaced(text)).rstrip(". ").lower() for label, text in choices.items()}

    def stated(self, statement: Statement) -> Pick | None:
        text = _plain(statement.text[:_LONGEST])
        if _LISTED.match(text) and _LISTED.match(statement.rest, 1) and statement.text.lstrip("*_: ")[0] == "\n":
            lines = _plain(statement.text + statement.rest)[:_LONGEST]
            return self._approved(lines) or self._pick(lines.replace("\n", ", "))
        if statement.is_cut and re.search(rf"{OR}\W*+\Z", text):
            return None
        sentence = text.partition(". ")[0]
        pick = self._run(text) or self._pick(text) or self._suggested(sentence) or self._only_bracketed(sentence)
        # In "The answer is A considering its weight", the letter is a label whatever word comes next.
        if not pick and statement.follows_verb and re.match(r"[A-Z] [a-z]++(?!')", text):
            return self._pick(text[0]) if not _DENIED.match(text, 1) else None
        return pick

    def implied(self, text: str) -> Pick | None:
        """Try the ways in which a reply without a marker picks a choice, from the surest to the least sure."""
        text = _plain(text)
        last_line = text.rpartition("\n")[2]
        listed = _LISTED.findall(text)

        def opening(line: str) -> Pick | None:
            item = _LISTED.match(line)
            goes_through_the_choices = item and len(listed) > 1 and listed.count(item[1]) == 1
            return None if goes_through_the_choices else self._opening(line[:_LONGEST])

        return (
            self._run(text)
            or opening(last_line)
            or self._suggested(text)
            or self._approved(text)
            or opening(text.partition("\n")[0])
            or (None if len(listed) > 1 else self._only_bracketed(text) or self._closing(last_line[-200:]))
        )

    def _opening(self, line: str) -> Pick | None:
        """Read a line that opens with a choice, and is not a sentence about one."""
        if first := self._mention(line, start := _skip_filler(line, 0)):
            rest = line[first.end :]
            if re.match(r"[a-z]\W", line[start:]) and re.search(r"\w", rest):
                return None  # "(a) First, find the mass" numbers a part of the working.
            if re.match(rf" (?!is the\b){_VERB}" if first.is_set_off else rf" (?!is the\b|{_JOINS})\w", rest):
                return None
        return self._pick(line)

    def _closing(self, line: str) -> Pick | None:
        """Read the choice that ends the reply, as in "The capital is Paris", or after a marker in any language."""
        for lead in _LEADS_TO_THE_END.finditer(line):
            last = self._mention(line, _skip_filler(line, lead.end()))
            if last and line[last.end :] in ("", ".", "!"):
                return Pick((last.label,))
        return None

    def _run(self, text: str) -> Pick | None:
        """Read "ACD" or "A C D", if that is all there is."""
        labels = re.findall("[A-Z]", text) if _RUN.fullmatch(text) else []
        return Pick(tuple(labels)) if labels and labels == sorted(self._texts.keys() & labels) else None

    def _suggested(self, text: str) -> Pick | None:
        """Read the last letter that a phrase such as "most likely" or "it is" points at, if its clause ends there."""
        for phrase in reversed(list(_SUGGESTS.finditer(text))):
            line = text[phrase.end() : phrase.end() + 200].partition("\n")[0]
            start = _skip_filler(line, 0)
            first = self._mention(line, start) if _CANDIDATE.match(line, start) and _LABEL.match(line, start) else None
            ends_clause = first and not re.match(f" {_VERB}", line[first.end :])
            if ends_clause and not _is_negated(text, phrase.start()) and (pick := self._pick(line)):
                return pick
        return None

    def _approved(self, text: str) -> Pick | None:
        """Read "B is correct", unless the reply says so of several choices in turn."""
        mentions = self._mentions(text)
        approved = {one.label: start for start, one in mentions if _APPROVED.match(text, one.end)}
        if len(approved) != 1:
            return None
        ((label, place),) = approved.items()
        near = (self._pick(text[start : place + 1]) for start, _ in mentions if place - 80 < start < place)
        return next((pick for pick in near if pick and pick.is_hedge and label in pick.labels), Pick((label,)))

    def _only_bracketed(self, text: str) -> Pick | None:
        bracketed = {
            one.label: start
            for start, one in self._mentions(text)
            if re.fullmatch(r"\(\w\)|\[\w\]", text[start - 1 : start + 2]) and not _DENIED.match(text, one.end)
        }
        return Pick(tuple(bracketed)) if len(bracketed) == 1 else None

    def _mentions(self, text: str) -> list[tuple[int, _Mention]]:
        starts = (found.start() for found in _CANDIDATE.finditer(text) if not _is_negated(text, found.start()))
        return [(start, one) for start in starts if _LABEL.match(text, start) and (one := self._mention(text, start))]

    def _pick(self, text: str) -> Pick | None:
        """Read the choice that the text opens with, and any that are joined to it."""
        first = self._mention(text, _skip_filler(text, 0))
        if not first or _DENIED.match(text, first.end):
            return None
        labels, is_hedge, last = [first.label], False, first
        while joined := self._joined(text, last):
            last, hedges = joined
            if _DENIED.match(text, last.end):  # "B, A and C are wrong" picks B.
                return Pick((first.label,)) if not hedges else None
            labels.append(last.label)
            is_hedge |= hedges
        distinct = tuple(dict.fromkeys(labels))
        return Pick(distinct, is_hedge and len(distinct) > 1)

    def _joined(self, text: str, last: _Mention) -> tuple[_Mention, bool] | None:
        """Find the next choice of a series, and whether "or" leads to it. Words may come first: "A) lead or B"."""
        start = last.end + text.startswith(".", last.end)
        aside = _ASIDE_END.search(text, start, start + 80)
        for joiner in _JOINER.finditer(text, start, start + 80):
            if aside and aside.start() < joiner.start():
                break
            is_adjacent = not text[start : joiner.start()].strip()
            after = self._mention(text, at := _skip_filler(text, joiner.end()))
            if not after or not (is_adjacent or (_CANDIDATE.match(text, at) and (after.is_set_off or joiner["hedge"]))):
                continue
            opens_clause = re.match(rf" (?!are\b){_VERB}", text[after.end : after.end + 12]) and not joiner["hedge"]
            return None if opens_clause else (after, bool(joiner["hedge"]))
        return None

    def _mention(self, text: str, start: int) -> _Mention | None:
        """Read the label or the choice's text that starts here. "B cells" may be the text of choice D."""
        found = _LABEL.match(text, start)
        label = self._label(found[1]) if found else None
        if found and label:
            after = re.compile(r"[ .:,(-]{0,4}").match(text, found.end())
            if after and after[0] and (end := self._text_end(label, text, after.end())):
                return _Mention(label, end + text.startswith(")", end), True)
            if found[2]:
                return _Mention(label, found.end(), True)
        ends = {one: end for one in self._texts if (end := self._text_end(one, text, start)) and _is_whole(text, end)}
        named = [one for one, end in ends.items() if end == max(ends.values())]
        if len(named) == 1 and not (label and ends[named[0]] == start + 1):
            return _Mention(named[0], ends[named[0]], True)
        if found and label:
            phrase_goes_on = re.compile(r" [a-z]" if found[1].isupper() else r" \w").match(text, found.end())
            if not phrase_goes_on or _AFTER_LABEL.match(text, found.end()):
                return _Mention(label, found.end(), False)
        return None

    def _label(self, written: str) -> str | None:
        forms = (written, written.upper(), written.translate(_CYRILLIC_TWINS))
        return next((one for one in forms if (one in self._texts if self._texts else "A" <= one <= "Z")), None)

    def _text_end(self, label: str, text: str, start: int) -> int | None:
        own = self._texts.get(label, "")
        end = start + len(own)
        is_there = own and text[start:end].lower() == own and not text[end : end + 1].isalnum()
        return end if is_there else None


def _is_whole(text: str, end: int) -> bool:
    """A choice's text counts only if the phrase ends with it: "5" is not the start of "5.5" or "5 million"."""
    return bool(re.compile(rf"{_CLOSE}|[.,;:!](?!\d)| \(|\n|\Z| (?:{_JOINS})").match(text, end))


def _skip_filler(text: str, start: int) -> int:
    end = filler.end() if (filler := _FILLER.match(text, start)) else start
    return end - 1 if end > start and re.fullmatch(r"-\d", text[end - 1 : end + 1]) else end


def _is_negated(text: str, start: int) -> bool:
    return bool(_NEGATION.search(text, max(start - 30, 0), start))
