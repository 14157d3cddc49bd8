"""A list or an object that was written into a table's cell, as JSON or as Python and NumPy print them."""

import ast
import json
import re
from contextlib import suppress

_LONGEST = 100_000  # Python's parser takes hundreds of bytes for a character
_STRING = r"""'(?>[^'\\\n]|\\.)*+'|"(?>[^"\\\n]|\\.)*+\""""
_NUMPY = re.compile(rf"({_STRING}|\d\.?)(\s+(?=['\"]|-?\d))?|\barray(?=\()|,\s*dtype=[^)]*")
_PLAIN = re.compile(rf"(?>{_STRING}|-?\d++(?:\.\d*+)?(?:e[-+]?\d++)?(?!\w)|None|True|False|[\[\]{{}}(),:\s])*+")


def literal_in(text: str) -> object:
    """The text itself, if it holds no such thing."""
    if not text.lstrip().startswith(("[", "{")):
        return text
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if len(text) <= _LONGEST and _PLAIN.fullmatch(source := _as_python(text.strip())):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return json.loads(json.dumps(ast.literal_eval(source)))
    return text


def _as_python(text: str) -> str:
    r"""NumPy prints no commas, so Python would join its strings. An unknown escape, as in \sqrt, is plain text."""
    text = re.sub(r"""\\[\\'"nrtxuU]|(\\)""", lambda found: found[0] + (found[1] or ""), text)
    return _NUMPY.sub(lambda found: (found[1] or "") + ("," if found[2] else ""), text)
