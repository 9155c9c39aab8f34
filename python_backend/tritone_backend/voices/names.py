"""What a voice may be called, and which voice a caller's name stands for."""

import re
import reprlib
from collections.abc import Collection

from tritone import InvalidError

DEFAULT_VOICE = "default"
"""Stands for a model's first voice, unless one of its voices has this name."""

NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
"""The name of a stored voice, which becomes part of a file's name."""

_MAX_NAMES_SHOWN = 40


def check_name(name: str) -> None:
    """Raises InvalidError unless a stored voice can have this name."""
    if not NAME_PATTERN.fullmatch(name):
        raise InvalidError(
            "a voice's name is not a path: it has up to 64 letters (A to Z), digits, "
            "'_', '.' and '-', and starts with a letter or digit. "
            f"{reprlib.repr(name)} does not fit"
        )


def names_like(name: str, names: Collection[str]) -> list[str]:
    """Those of `names` that equal `name` in any letter case."""
    folded = name.casefold()
    return [known for known in names if known.casefold() == folded]


def find_name(name: str, *groups: Collection[str]) -> str | None:
    """The name in these groups that a caller means, in any letter case.

    An exact match wins. Otherwise the first group that has a match decides, and if it has two
    different matches, the caller's name stands for neither.
    """
    if any(name in group for group in groups):
        return name

    for group in groups:
        matches = set(names_like(name, group))
        if len(matches) == 1:
            return matches.pop()
        if matches:
            return None
    return None


def unknown_voice(name: str, names: list[str]) -> str:
    """The message for a name that is not one of `names`."""
    listed = ", ".join(names[:_MAX_NAMES_SHOWN])
    if len(names) > _MAX_NAMES_SHOWN:
        listed += f" and {len(names) - _MAX_NAMES_SHOWN} more"
    return f"unknown voice {reprlib.repr(name)}; the voices are {listed}"
