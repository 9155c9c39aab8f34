"""What a text holds besides its words: our own tags, Markdown, HTML, emoji and invisible codes.

Markdown is recognised a word at a time, as a stream cannot wait for the end of a construct.
"""

import re
import unicodedata
from dataclasses import dataclass

from tritone import InvalidError

# Tags tell the model what to do. A new one needs a class, a branch in TAG and in `parse_tag`, and
# its opening in _TAG_OPENINGS.

MAX_PAUSE_S = 10
MAX_TAG_CHARS = 40

_DURATION = r"(?P<length>\d{1,6}(?:\.\d{0,6})?|\.\d{1,6})(?P<unit>s|ms)"
_BREAK = rf"""break\s{{1,4}}time=["']{_DURATION}["']"""
TAG = re.compile(rf"<(?:turn|{_BREAK})\s{{0,4}}/?>")
_TAG_OPENINGS = ("<turn", "<break")


@dataclass(frozen=True)
class Pause:
    """A silence, written as `<break time="1.5s"/>`."""

    seconds: float


@dataclass(frozen=True)
class Turn:
    """A change to the other speaker, written as `<turn/>`."""


Tag = Pause | Turn


def parse_tag(match: re.Match[str]) -> Tag:
    """The meaning of a match of TAG."""
    if match["length"] is None:
        return Turn()

    seconds = float(match["length"])
    if match["unit"] == "ms":
        seconds /= 1000
    if seconds > MAX_PAUSE_S:
        raise InvalidError(f"{match[0]} is longer than the limit of {MAX_PAUSE_S} s")
    return Pause(seconds)


def may_become_tag(text: str, start: int) -> bool:
    """Whether more text could complete a tag that begins at `start`."""
    so_far = text[start : start + MAX_TAG_CHARS]
    if len(so_far) == MAX_TAG_CHARS or ">" in so_far:
        return False
    return any(opening.startswith(so_far[: len(opening)]) for opening in _TAG_OPENINGS)


def without_tags(text: str) -> str:
    return TAG.sub("", text)


# Decoration is inside or around a word, and is not said.

COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")  # Text that is piped from a terminal program has these.
_INVISIBLE_CHARS = r"[\x00-\x1f\x7f\u00ad\u200b\u2060\ufe0e\ufe0f\ufeff\u20e3]"
# A colour code starts with an invisible character, so it is tried first.
_INVISIBLE = re.compile(f"{COLOUR_CODE.pattern}|{_INVISIBLE_CHARS}")

_EMOJI_CHARS = "\U0001f000-\U0001faff\u2300-\u23ff\u2600-\u27bf\u2b00-\u2bff\U000e0020-\U000e007f"
_EMOJI = re.compile(f"[{_EMOJI_CHARS}][{_EMOJI_CHARS}\u200d]*")

_INLINE_MARKUP = re.compile(
    r"""
      </?(?:b|i|u|em|strong|code|p|br)/?>  # simple HTML
    | \*\*+ | `+ | ~~+                     # bold, code and strikethrough
    | (?<!\w)[*_]+ | [*_]+(?!\w)           # emphasis, at either end of a word
    | !(?=\[)                              # the start of an image
    | \\(?=\W)                             # an escape
    """,
    re.VERBOSE,
)


def without_decoration(word: str) -> str:
    """The word with its accents composed and with no markup. An emoji becomes a space."""
    word = unicodedata.normalize("NFC", word)
    word = _INVISIBLE.sub("", word)
    word = _EMOJI.sub(" ", word)
    return _INLINE_MARKUP.sub("", word)


def ends_in_emoji(text: str) -> bool:
    visible = _INVISIBLE.sub("", text).rstrip()
    return bool(_EMOJI.fullmatch(visible[-1:]))


# Each of these patterns matches a whole word that gives a line its structure.

BULLET = re.compile(r"#{1,6}|[-*+•|]")  # It starts a heading, a list's item or a table's row.
ITEM_NUMBER = re.compile(r"[0-9]{1,2}[.)]")
LINE_PREFIX = re.compile(r">+|```.*|~~~.*|\[[xX ]?\]?")  # A quote, a code fence or a tick box.
SEPARATOR = re.compile("[|—–]|--?")  # A table's bar, or a dash.
ORNAMENT = re.compile("[-=#|:~]{2,}|[*•]")  # A horizontal line, or a bullet in mid-line.

# In a link, "[label](target)", only the label is said.

LINK_MIDDLE = "]("
LINK_END = ")"
_BRACKETS = re.compile(r"[\[\]{}]")


def without_brackets(text: str) -> str:
    return _BRACKETS.sub("", text)
