"""A written word without its markup, and its place among its neighbours."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

_EMOJI = "\U0001f000-\U0001faff\u2300-\u23ff\u2600-\u27bf\u2b00-\u2bff\U000e0020-\U000e007f"
_UNSEEN = re.compile(
    r"\x1b\[[0-9;]*m|[\x00-\x1f\x7f\u00ad\u200b\u2060\ufe0e\ufe0f\ufeff\u20e3]"
)  # colour codes first
_PICTURES = re.compile(f"[{_EMOJI}][{_EMOJI}\u200d]*")
_MARKUP = re.compile(
    r"</?(?:b|i|u|em|strong|code|p|br)/?>|\*\*+|`+|~~+|(?<!\w)[*_]+|[*_]+(?!\w)|!(?=\[)|\\(?=\W)"
)
_OPENING, _CLOSING = "\"'“‘„«¿¡([{", "\"'”’“»)]}.,;:!?…"


class Parts(NamedTuple):
    opening: str
    core: str
    closing: str


def parts(text: str) -> Parts:
    """Without emphasis and emoji, and with the punctuation around the word apart."""
    is_plain = text.isascii() and text.isalpha()  # most words, which need none of the patterns
    if is_plain or text == "*":  # which may multiply
        return Parts("", text, "")
    text = _MARKUP.sub("", _PICTURES.sub(" ", _UNSEEN.sub("", unicodedata.normalize("NFC", text))))
    rest = text.lstrip(f"{_OPENING} ")
    core = rest.rstrip(f"{_CLOSING} ")
    return Parts(
        text[: len(text) - len(rest)].replace(" ", ""), core, rest[len(core) :].replace(" ", "")
    )


def ends_in_emoji(text: str) -> bool:
    return bool(_PICTURES.fullmatch(_UNSEEN.sub("", text).rstrip()[-1:]))


@dataclass
class Place:
    """What a rule may know of a word's neighbours. Looking ahead holds the word back until the answer is there."""

    before: str  # the last word's core, unless punctuation followed it
    parts: Parts
    look: Callable[[int], Parts]  # at a word further on in the line; empty past its end
    takes: int = 0  # set by a rule: the words after this one that it has said too
    abbreviated: bool = False  # set by a rule: the full stop after the word ends no sentence

    def after(self) -> str:
        """The next word's core, whatever lies between."""
        return self.look(1).core

    def next(self) -> str:
        """The core of the first word that is not taken yet, unless punctuation parts it from those that are."""
        if (self.look(self.takes) if self.takes else self.parts).closing:
            return ""
        following = self.look(self.takes + 1)
        return "" if following.opening else following.core
