"""Enough of Julia's syntax to find a program's methods and types, so that style is graded without running anything.

It does not expand macros, and passes over `x -> ...` and operators defined in infix form.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

NOT_CODE = re.compile(
    r"""
      \#= (?: \#= .*? (?:=\#|\Z) | . )*? (?:=\#|\Z) | \#[^\n]*
    | "{3} (?: \\. | . )*? (?:"{3}|\Z) | " (?> \\. | [^"] )*+ "?
    | (?<![\w)\]']) ' (?: \\[^'\n]* | \\' | [^'\n] ) '      # a character, but not a transpose
    """,
    re.VERBOSE | re.DOTALL,
)
HEAD = re.compile(
    r"""
    (?: ^ | ; ) [\ \t]*+ (?P<macros> (?> (?:Base\.)?@[\w.]++ \s++ )*+ ) (?> (?P<keyword> function\s++ )? )
    (?P<name> (?>\w++\.)*+ (?: [^\W\d][\w!]*+ | :?\([^()\n]*+\) | :?[-+*/\\^<>=!%&|÷]++ ) (?: \{[^()\n]*\} )? ) \(
    """,
    re.VERBOSE | re.MULTILINE,
)
TAIL = re.compile(
    r"(?:\s*::\s*[\w.]+(?:\{[^=\n]*?\}+)?)?(?P<where>(?:\s+where\b\s*(?:\{[^=]*?\}+(?![,}])|[^=\n;]*))*)"
    r"(?P<equals>\s*=(?![=>]))?"
)
ANONYMOUS = re.compile(r"\bfunction *\((?![^()]*\)\()")
TYPE = re.compile(r"\b(?P<kind>struct|abstract\s+type)\s+(?P<name>\w+)(?P<parameters>\{)?")
NAME = re.compile(r"[^\W\d]\w*+(?!\.)")


@dataclass(frozen=True)
class Method:
    name: str
    argument_types: list[str]
    where: str
    is_inline: bool
    is_one_line: bool

    @property
    def type_parameters(self) -> set[str]:
        """`where {T<:Real, N} where S` gives T, N and S."""
        clauses = (clause.strip().removeprefix("{") for clause in re.split(r"\bwhere\b", self.where))
        return {found[0] for clause in clauses for part in split(clause, ",") if (found := NAME.search(part))}


@dataclass(frozen=True)
class Type:
    name: str
    is_struct: bool
    is_parametric: bool


def code_of(source: str) -> str:
    """The source with its comments gone and its strings emptied, on the same lines."""

    def blank(match: re.Match[str]) -> str:
        breaks = "\n" * match[0].count("\n")
        return breaks if match[0].startswith("#") else f"[{breaks}]"

    return NOT_CODE.sub(blank, source.replace("\r\n", "\n"))


def types_in(source: str) -> list[Type]:
    return [Type(m["name"], m["kind"] == "struct", bool(m["parameters"])) for m in TYPE.finditer(code_of(source))]


def methods_in(source: str) -> list[Method]:
    code = ANONYMOUS.sub("\nfunction anonymous(", code_of(source))
    closers = closing_brackets(code)
    methods = []
    for head in HEAD.finditer(code):
        close = closers.get(head.end() - 1)
        tail = TAIL.match(code, close + 1) if close else None
        if not tail or not (head["keyword"] or tail["equals"]):
            continue  # a call
        # In `(p::Polynomial)(x)`, the name is an argument too.
        written = [head["name"].strip("()"), *split(code[head.end() : close], ",;")]
        arguments = (split(argument, "=")[0] for argument in written)
        methods.append(
            Method(
                name=head["name"],
                argument_types=[argument.partition("::")[2].strip() for argument in arguments if "::" in argument],
                where=tail["where"],
                is_inline="@inline" in head["macros"].replace("Base.", "").split(),
                is_one_line=not head["keyword"] and ends_on_its_line(code, head.start("name")),
            )
        )
    return methods


def ends_on_its_line(code: str, start: int) -> bool:
    end = code.find("\n", start)
    line = code[start : end if end >= 0 else None].rstrip()
    if sum(map(line.count, "([{")) != sum(map(line.count, ")]}")) or line.endswith(tuple("=+-*/^&|?:,<>")):
        return False
    outside = "".join(character for _, character in outside_brackets(line))
    opened = re.findall(r"(?<![\w.:])(?:begin|do|for|if|let|quote|try|while)\b", outside)
    return len(opened) <= len(re.findall(r"\bend\b", outside))


def closing_brackets(code: str) -> dict[int, int]:
    opened, closers = [], {}
    for bracket in re.finditer(r"[()]", code):
        if bracket[0] == "(":
            opened.append(bracket.start())
        elif opened:
            closers[opened.pop()] = bracket.start()
    return closers


def split(code: str, separators: str) -> list[str]:
    """Split only outside brackets."""
    cuts = [index for index, character in outside_brackets(code) if character in separators]
    return [code[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(code)], strict=True)]


def outside_brackets(code: str) -> Iterator[tuple[int, str]]:
    depth = 0
    for index, character in enumerate(code):
        depth -= character in ")]}"
        if depth <= 0:
            yield index, character
        depth += character in "([{"
