"""Counting English syllables from spelling alone. It is a rule of thumb, and misses on some words."""

import re

WORD = re.compile(r"[^\W\d_]+(?:['’][^\W\d_]+)*")
VOWELS = re.compile(r"(?:[aeiou]|y(?![aeiou]))+|[éèï]")
SILENT_E = re.compile(
    r"""
      [^aeiou] e (?: ly | ful | less | ness | ments? )? $   # stone, lonely
    | [^aeiouscgxzh] es $ | thes $                          # leaves and breathes, but not roses
    | [^aeioudt] ed $                                       # hushed, but not faded
    """,
    re.VERBOSE,
)
SOUNDED_E = re.compile(r"[^aeioulrwy]l(?:e|es|ed|eness)$|[bcdt]red$")  # ripple, sacred
SPLIT_VOWELS = re.compile(r"[^cgst]i[ao]|iet|[^gq]ua|[aeiou]ing$|[^aeiou]ying$|poe")  # violet, quiet, being


def syllables_in(line: str) -> int:
    return sum(map(syllables_in_word, WORD.findall(line.lower())))


def syllables_in_word(word: str) -> int:
    word = re.sub("['’]", "", word)
    silent = bool(SILENT_E.search(word)) and not SOUNDED_E.search(word)
    return max(1, len(VOWELS.findall(word)) + len(SPLIT_VOWELS.findall(word)) - silent)
