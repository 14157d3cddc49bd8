"""Tags, by which a machine asks for workers that have something special."""

import re
from collections.abc import Iterable

TAG_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"


def tag_problems(tags: Iterable[object]) -> list[str]:
    return [
        f"{tag!r} is no tag. Use up to 64 letters, digits, dots, dashes and underscores, as in gpu or eu-west."
        for tag in tags
        if not (isinstance(tag, str) and re.fullmatch(TAG_PATTERN, tag))
    ]
