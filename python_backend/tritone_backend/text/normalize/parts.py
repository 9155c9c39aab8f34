"""Separates a written word from its markup and the punctuation around it."""

from typing import NamedTuple

from tritone_backend.text.markup import without_decoration

# The space is what an emoji leaves behind.
_OPENING = "\"'“‘„«¿¡([{ "
_CLOSING = "\"'”’“»)]}.,;:!?… "


class Parts(NamedTuple):
    """A word in three parts. For `("Hi!")` they are `("`, `Hi` and `!")`."""

    opening: str
    core: str
    closing: str


NO_WORD = Parts("", "", "")


def split_word(text: str) -> Parts:
    is_plain = text.isascii() and text.isalpha()  # Most words are, and need none of the patterns.
    if is_plain:
        return Parts("", text, "")

    text = without_decoration(text)
    rest = text.lstrip(_OPENING)
    core = rest.rstrip(_CLOSING)

    opening = text.removesuffix(rest)
    closing = rest.removeprefix(core)
    return Parts(opening.replace(" ", ""), core, closing.replace(" ", ""))
