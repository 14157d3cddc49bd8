"""This finds the part of a reply that states its answer, for the graders that read a choice, a number or a formula.

Each pattern here and in those graders does a bounded amount of work at each place, so reading takes linear time.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import TypeVar

from machine_core.grading.texts import UNSPACED, normalised
from machine_core.records.text import unfenced

Answer = TypeVar("Answer")

OR = r"(?i:\b(?:and/or|or|oder|ou|o|oppure|или|hoặc|atau|veya|lub|أو|या)\b|或者?|还是|または|か|또는)"
AND = r"(?i:\b(?:and|und|et|y|и)\b|&|和|与|と)"
NOT = r"(?i:\b(?:not|nor|neither|never|than|instead of|eliminate|rules? out|nicht|pas|не)|n't|不是)"
BECAUSE = r"(?i:\b(?:because|since|weil|denn|parce|porque|perché|потому)\b|因为)"
PERHAPS = r"(?i:\b(?:maybe|perhaps|possibly|probably|(?:most |more )?likely|clearly|definitely|actually|either)\b)"

_ANSWER = (
    r"(?:(?<![a-z])(?:answers?|ans|antwort|lösung|réponse|respuesta|resposta|risposta|antwoord|odpowiedź|svar|cevap"
    r"|jawaban(?:nya)?|đáp\ án|ответ|відповідь|उत्तर|الإجابة|الجواب)|คำตอบ|答案|答え?|正解|정답|답)"
    r"(?:\ (?:finale?|correct[ea]|corret?ta|đúng|akhir|الصحيحة|النهائية))?"
)
_IS = (
    r"(?:(?:is|are|(?:must|should|will|(?:has|seems|appears)\ to)\ be|ist|lautet|est|es|é|è|adalah|là|هي|هو)\b"
    r"|应?该?[是为為]|は|은|คือ)"
)
_MARKER = re.compile(
    rf"""
      (?: {_ANSWER} (?: \ (?:to|for)\ [^.:\n]{{1,60}}? | \ choice | \ here | ,\ [\w\ ]{{1,20}}, )?
        | \b(?:correct|best|right)\ (?:option|choice|letter)s? )
      [*_"'\ ]{{0,4}} (?: {_IS} [*_\ ]{{0,3}} :? | [:=→] | -(?=\ ) | (?P<unsure> (?:would|could|might|may)\ be\b ) )
    | ^[#*_\ ]{{0,8}} (?:final\ )? {_ANSWER} [*_\ ]{{0,3}}$
    | <(?:final_)?answer> | ⟦
    | (?P<terse> (?-i: ^\*{{0,2}}A\*{{0,2}}: ) )
    | \#{{4}} (?= \ ?(?: -?\$?\d++ (?![.):]\ ) | \(?[a-z]\)?$ ) )             # A numbered heading is no marker.
    | \b(?:actually|wait|no|sorry|correction)[,:.!\ -]{{1,3}} (?:it's|it\ is|it\ should\ be|make\ that|I\ meant?)\b
    | \b(?:actually|wait|sorry|correction)[,:]\ (?= (?:\(?\w\)?|-?[\d.]++) (?:\.?$|\ is\ correct) )
    """,
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)

# A marker states nothing after the first of these, or before the second.
_SUPPOSED = re.compile(
    r"(?i)\b(?:(?:if|whether|unless|suppose|assume|check|verify|thought|(?:might|may) (?:say|think)) (?:that )?the"
    r"|wrong|incorrect|other|tempting|naive) \Z"
)
_APPRAISED = re.compile(r"(?<=is )(?:correct|right|wrong|incorrect|reasonable|consistent|valid|based|rounded)\b(?!:)")

_REFUSED = re.compile(r"(?i)[\W_]*+(?:none|null|unknown|unable|n/a|(?:i |it )?(?:cannot|can't|don't know))\b")
_FIRST_LINE = re.compile(r"[\W_]*+[^\n]*+(?:(?<=:)\s*+[^\n]*+)?")

# These are used to prepare a reply for the search for markers.
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{|<\|begin_of_box\|>|<\|end_of_box\|>|\\.|[{}]")
_JOINED_BOXES = re.compile(rf"⟧[$\\() ]*+(?:text\{{ ?)?(?:,? ?({OR}|{AND})|,)[}}$\\() ]*+(\w ?= ?)?⟦")
_SPLIT_HEDGE = re.compile(r"(?i)[.\n]\s{0,2}(?=or )")
_RESTARTED_HEDGE = re.compile(r"(?i)(?<=\bor )(?:the answer is|answer:|it's|it is|(?:it )?(?:could|might|may) be) ")
_QUESTION = re.compile(
    r"""
      (?: ^[#*_\ ]{0,8} (?:(?:next|new)\ )? (?:q|question|problem|exercise|user|human|frage|pregunta|вопрос|问题|問題?)
        | (?<=\ ) (?-i:Question) )
      \ ?\d{0,3} [*_]{0,2} (?: : | (?<=\d)[.)] | $ ) \s*+ (?P<labelled>.*)
    | ^ (?! .{0,200}\b(?:but|wait|hmm|so|i|we|let|sure|right|correct)\b )    # Doubt is no new question.
      (?: .*\? \n++ (?= A[:)] | Answer: ) | (?<=\n\n) (?=.*\.\ ) .*\?$ )
    """,
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)
_ANSWER_KEYS = ("finalanswer", "answer", "answers", "correctanswer", "choice", "option", "letter", "result", "value")
_SCRIPT_CHANGE = re.compile(f"(?<=[{UNSPACED}])(?=[A-Za-z0-9-])|(?<=[A-Za-z0-9])(?=[{UNSPACED}])")
_MARKUP = re.compile(r"\\[()\[\],!;]|\\(?:left|right|displaystyle)\b|\\?\$|`|</?[a-z][a-z_]{0,20}>|[⟦⟧]")
_LATEX_TEXT = re.compile(r"\\(?:text|math|mbox)[a-z]{0,6}\{([^{}]*+)\}")


@dataclass(frozen=True)
class Statement:
    """A statement follows a marker such as "Answer:", or stands in a box."""

    text: str
    rest: str = ""  # The lines below it, as far as the next marker.
    is_boxed: bool = False
    follows_verb: bool = False  # It goes on with a sentence, so a capital "A" in it is no article.
    is_cut: bool = False  # The reply was cut off in the middle of it.


@dataclass(frozen=True)
class Reply:
    text: str
    question: str = ""
    is_cut_off: bool = False

    def answer(
        self, stated: Callable[[Statement], Answer | None], implied: Callable[[str], Answer | None]
    ) -> Answer | None:
        """Read the last statement that gives an answer. If none does, `implied` is given the whole text."""
        parts = list(_parts(_prepared(self.text), normalised(self.question)))
        for place, part in enumerate(parts, 1):
            is_cut = self.is_cut_off and place == len(parts)
            for statement in _statements(part, is_cut):
                if (answer := stated(statement)) is not None or _REFUSED.match(statement.text):
                    return answer
            if not is_cut and (answer := implied(part)) is not None:
                return answer
        return None


def without_markup(text: str) -> str:
    """Remove the LaTeX and HTML that only changes how a letter or a number looks."""
    for _ in range(2):
        text = _LATEX_TEXT.sub(r" \1", text)
    text = re.sub(r"(?<=\d)~(?=\d++(?<!~\d{3})(?!\d))", "-", text)  # "12~15" is a range, and "12~000" is LaTeX.
    return re.sub(r"(?>\\ |[~ ])++", " ", _MARKUP.sub("", text))


def spaced(text: str) -> str:
    """Normalise the text, and set Latin letters and digits apart from scripts that are written without spaces."""
    text = re.sub(r"(?<=\w)—|—(?!\d)", " - ", text)  # This dash sets words apart, where a hyphen would join them.
    return re.sub(" {2,}", " ", _SCRIPT_CHANGE.sub(" ", normalised(text))).strip()


def _prepared(reply: str) -> str:
    text = _with_plain_boxes(spaced(_json_answer(reply) or reply))
    text = _JOINED_BOXES.sub(lambda found: f" {found[1] or ','} {found[2] or ''}", text)
    text = _RESTARTED_HEDGE.sub("", _SPLIT_HEDGE.sub(" ", text))  # "It is 12. Or it could be 15" is "12 or 15".
    text = re.sub(r"\n ?&?=", " =", text)
    return re.sub(r"(?i)</(?:final_)?answer>", "\n", text)


def _json_answer(reply: str) -> str | None:
    """In a reply that is a JSON object, only one member is the answer, whatever the others say."""
    try:
        members = json.loads(unfenced(reply.strip()), parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        return None
    if not isinstance(members, dict):
        return None
    named = {re.sub(r"[\W_]", "", name.lower()): value for name, value in members.items()}
    if len(named) == 1 and not named.keys() & _ANSWER_KEYS and isinstance(only := next(iter(named.values())), str):
        return only
    for value in (named[name] for name in _ANSWER_KEYS if name in named):
        answers = value if isinstance(value, list) else [value]
        if not any(isinstance(one, dict | list) for one in answers):
            return "Answer: " + ", ".join(map(str, answers))
    return None


def _with_plain_boxes(text: str) -> str:
    """Turn each whole \\boxed{…} into ⟦…⟧, so that no pattern has to count braces."""
    pieces: list[str] = []
    opened: list[int | None] = []
    end = 0
    for found in _BOX.finditer(text):
        pieces += [text[end : found.start()], token := found[0]]
        end = found.end()
        if token in ("}", "<|end_of_box|>"):
            if opened and (box := opened.pop()) is not None:
                pieces[box], pieces[-1] = "⟦", "⟧"
        elif token == "{" or len(token) > 2:
            opened.append(None if token == "{" else len(pieces) - 1)
    return "".join(pieces) + text[end:]


def _parts(text: str, question: str) -> Iterator[str]:
    """Split the text before each question that the model made up, since what follows answers that one instead."""
    asked, first_marker, start = _words(question), _MARKER.search(text), 0
    for found in _QUESTION.finditer(text):
        words = _words(found["labelled"] or "")
        is_new = len(words - asked) > len(words) / 2 or any(word.isdigit() for word in words - asked)
        if found.start() == 0 and re.match(r"\D++1\b", found[0]) and (is_new or _MARKER.search(found[0])):
            break  # The reply answers the prompt's examples again, from "Question 1", so its last answer counts.
        if is_new or (first_marker and first_marker.start() < found.start()):
            yield text[start : found.start()]
            start = found.start()
    yield text[start:]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _statements(text: str, is_cut: bool) -> list[Statement]:
    """List the statements from last to first, with those that say "would be" after all the firm ones."""
    is_listing = re.search(r"(?m)^\*{0,2}B\*{0,2}:", text)  # Then "A:" is no short form of "Answer:".
    markers = [found for found in _MARKER.finditer(text) if not (found["terse"] and is_listing)]
    firm: list[Statement] = []
    unsure: list[Statement] = []
    for marker, following in zip_longest(markers, markers[1:]):
        after = text[marker.end() : following.start() if following else None]
        if marker[0] == "⟦":
            firm.append(Statement(after.partition("⟧")[0], is_boxed=True))
        elif not _is_talk_about_an_answer(marker):
            end = line.end() if (line := _FIRST_LINE.match(after)) else 0
            statement = Statement(
                after[:end],
                after[end:],
                follows_verb=marker[0].endswith((" is ", " be ")),
                is_cut=is_cut and not following and end == len(after),
            )
            (unsure if marker["unsure"] else firm).append(statement)
    return firm[::-1] + ([] if is_cut else unsure[::-1])


def _is_talk_about_an_answer(marker: re.Match[str]) -> bool:
    """Neither "if the answer is 5" nor "the answer is correct, as 3 times 9 shows" states one."""
    text, start = marker.string, marker.start()
    return bool(_SUPPOSED.search(text, max(start - 24, 0), start) or _APPRAISED.match(text, marker.end()))
