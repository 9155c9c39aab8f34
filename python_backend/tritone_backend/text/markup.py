"""The decoration in and around a word, which is not said: emphasis, emoji and invisible codes."""

import html
import re
import unicodedata

COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")  # Text that is piped from a terminal program has these.
_INVISIBLE_CHARS = r"[\x00-\x1f\x7f\u00ad\u200b\u2060\ufe0e\ufe0f\ufeff\u20e3]"
# A colour code starts with an invisible character, so it is tried first.
_INVISIBLE = re.compile(f"{COLOUR_CODE.pattern}|{_INVISIBLE_CHARS}")

_EMOJI_CHARS = "\U0001f000-\U0001faff\u2300-\u23ff\u2600-\u27bf\u2b00-\u2bff\U000e0020-\U000e007f"
_EMOJI = re.compile(f"[{_EMOJI_CHARS}][{_EMOJI_CHARS}\u200d]*")

_ENTITY = re.compile(r"&#?\w{1,8};")
_INLINE_MARKUP = re.compile(
    r"""
      </?(?:b|i|u|em|strong|code)>  # simple HTML
    | \*\*+ | `+ | ~~+              # bold, code and strikethrough
    | (?<!\w)[*_]+ | [*_]+(?!\w)    # emphasis, at either end of a word
    | !(?=\[)                       # the start of an image
    | \\(?=[^\w\\])                 # an escape
    """,
    re.VERBOSE,
)

# An asterisk that is alone, or before digits, may be a telephone's key or a sign to multiply.
_ASTERISK = re.compile(
    r"""(?P<opening>["'“‘(]?)(?P<marks>\*\*|`)?\\?(?P<keys>\*(?:\#?[0-9][0-9\#]*)?)(?(marks)(?P=marks))
        (?P<closing>["'”’).,;:!?]*)""",
    re.VERBOSE,
)


def without_decoration(word: str) -> str:
    """The word with its accents composed and with no markup. An emoji becomes a space."""
    word = _ENTITY.sub(lambda entity: html.unescape(entity[0]), word)
    word = without_invisibles(unicodedata.normalize("NFC", word))
    word = _EMOJI.sub(" ", word)

    asterisk = _ASTERISK.fullmatch(word)
    if asterisk:
        return asterisk["opening"] + asterisk["keys"] + asterisk["closing"]
    return _INLINE_MARKUP.sub("", word)


def without_invisibles(text: str) -> str:
    return _INVISIBLE.sub("", text)


def ends_in_emoji(text: str) -> bool:
    return bool(_EMOJI.fullmatch(without_invisibles(text)[-1:]))


# Each of these patterns matches a whole word.

DASH = re.compile("[—–]|--?")
ORNAMENT = re.compile(r"[-=#:~]{2,}|[*•]|```.*")  # A horizontal line, or a bullet in mid-line.

# In a link, "[label](target)", only the label is said.

LINK_MIDDLE = "]("
LINK_END = ")"
_BRACKETS = re.compile(r"[\[\]{}]")


def without_brackets(text: str) -> str:
    return _BRACKETS.sub("", text)
