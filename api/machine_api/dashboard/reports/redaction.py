"""A report leaves the team, so its texts lose their keys, passwords and local paths."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from machine_core.models.registry import known_keys
from machine_core.models.variables import EVER_HELD, Keys
from machine_core.records.text import printable

HIDDEN = "[hidden]"

_SHORTEST_SECRET = 8  # A shorter value is a word or a switch, and hiding it would garble the text.
_TELLING_START = 12  # A stored excerpt may end in the middle of a key.
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD)S?$", re.IGNORECASE)
# Each keeps its first group. A worker's or a teammate's keys are not known here, so they are told by their shape.
_SECRET_SHAPES = re.compile(
    r"""(://)[^\s/@:]{0,200}:[^\s/]{1,500}(?=@)
    | (://)[\w.~-]{16,500}(?=@)
    | (://)[^\s/@:]{1,200}:(?!\d+\b)[^\s/@]{1,500}(?=…)
    | ([?&](?:[a-z_-]{0,20}(?:key|token|secret|password|signature)|sig)=)[^\s&"'<>]{8,}
    | (\bBearer\ )(?=[\w.~+/-]{0,200}\d)[\w.~+/=-]{16,}
    | ()\b(?:mch_|sk-|tml-|gsk_|xai-|hf_|gh[pousr]_|github_pat_|xox[abp]-|(?-i:AKIA|AIza|eyJ))
      (?=[\w.-]{0,200}(?-i:[\dA-Z]))[\w.-]{15,}\w
    """,
    re.VERBOSE | re.IGNORECASE,
)
_FOLDER = r"""[/\\][^\s/\\"'`<>|,;:()]{1,255}"""
_HOMES = rf"(?:/home|/Users|[A-Z]:\\Users){_FOLDER}|/root"
# A reply may well speak of /tmp or /app. In an error or a setting, such a path is on someone's computer.
_TOP_FOLDERS = "/(?:tmp|var|private|mnt|media|srv|opt|usr|etc|data|app|work|workspace|scratch|Volumes|nix|run)(?=/)"


class Verbatim(str):
    """This is a run's own text, which has lost all that it must."""


class Redactor:
    def __init__(self, keys: Keys, tokens: Iterable[str] = ()) -> None:
        with keys.in_use():
            secrets = {key for _, key in known_keys()} | set(tokens)
        secrets |= {value for name, value in (*os.environ.items(), *EVER_HELD) if _SECRET_NAME.search(name)}
        patterns = (_begun(one) for one in sorted(secrets, key=len, reverse=True) if len(one) >= _SHORTEST_SECRET)
        self._secrets = re.compile("|".join(patterns) or "(?!)")
        folders = {keys.folder.resolve(), Path(os.environ.get("HOME", "")), Path(sys.prefix)}
        own = sorted((re.escape(str(folder)) for folder in folders if len(folder.parts) > 2), key=len, reverse=True)
        self._own_paths, self._any_paths = _paths([*own, _HOMES]), _paths([*own, _HOMES, _TOP_FOLDERS])

    def __call__(self, text: str) -> str:
        return text if isinstance(text, Verbatim) else self._without(self._any_paths, text)

    def verbatim(self, text: str, most: int) -> Verbatim:
        """A long text keeps its start, and its end, where the answer is."""
        text = self._without(self._own_paths, text)
        if (surplus := len(text) - most) > 0:
            text = f"{text[: most - most // 3]}\n[… {surplus:,} characters are left out …]\n{text[-(most // 3) :]}"
        return Verbatim(text)

    def _without(self, paths: re.Pattern[str], text: str) -> str:
        text = self._secrets.sub(HIDDEN, text)
        text = _SECRET_SHAPES.sub(lambda found: "".join(filter(None, found.groups())) + HIDDEN, text)
        return printable(paths.sub(lambda found: f"…{found[1] or ''}", text))


def _begun(secret: str) -> str:
    """Match the secret, or a start of it that was cut off."""
    return rf"{re.escape(secret)}|{re.escape(secret[:_TELLING_START])}\S{{0,{len(secret)}}}(?=…)"


def _paths(roots: list[str]) -> re.Pattern[str]:
    """Match a path below one of the roots. The group is its last part, which is enough to tell what is meant."""
    return re.compile(rf"(?:(?<![\w.~/-])|(?<=://))(?:{'|'.join(roots)})(?![\w-])({_FOLDER})*")
