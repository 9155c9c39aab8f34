"""The language that a voice speaks, which the first letter of its name gives."""

import re
from typing import NamedTuple

from tritone import InvalidError


class Accent(NamedTuple):
    """A language's code, and the eSpeak voice that pronounces it."""

    language: str
    espeak_voice: str


ACCENTS = {
    "a": Accent("en", "en-us"),
    "b": Accent("en", "en"),
    "e": Accent("es", "es"),
    "f": Accent("fr", "fr"),
    "h": Accent("hi", "hi"),
    "i": Accent("it", "it"),
    "p": Accent("pt", "pt-br"),
}
_WITHOUT_PHONEMES = {"j": "Japanese", "z": "Chinese"}
_PUBLISHED_NAME = re.compile(r"(?P<letter>[a-z])[fm]_.+", re.IGNORECASE)


def accent_of(voice: str) -> Accent:
    """A voice whose name has no such letter is American. Raises InvalidError if it cannot speak."""
    published = _PUBLISHED_NAME.fullmatch(voice)
    letter = published["letter"].lower() if published else "a"

    if letter in _WITHOUT_PHONEMES:
        language = _WITHOUT_PHONEMES[letter]
        raise InvalidError(
            f"Kokoro's voices that start with {letter} speak {language}, "
            f"and Tritone cannot turn {language} into Kokoro's phonemes"
        )
    return ACCENTS.get(letter, ACCENTS["a"])
