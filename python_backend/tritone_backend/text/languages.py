"""The languages that a caller can name."""

import reprlib

from tritone import InvalidError

NAMES = {
    "de": "german",
    "en": "english",
    "es": "spanish",
    "fr": "french",
    "hi": "hindi",
    "it": "italian",
    "ja": "japanese",
    "ko": "korean",
    "nl": "dutch",
    "pt": "portuguese",
    "ru": "russian",
    "zh": "chinese",
}
_CODES = {name: code for code, name in NAMES.items()}
_IN_OTHER_SCRIPTS = ("hi", "ja", "ko", "ru", "zh")


def uses_latin_letters(code: str) -> bool:
    return code not in _IN_OTHER_SCRIPTS


def language_code(given: str | None) -> str | None:
    """The code of a language given by its name, or by its code with any region. `auto` is None."""
    if not given:
        return None

    language, _, _region = given.lower().replace("_", "-").partition("-")
    if language == "auto":
        return None
    if language in NAMES:
        return language
    if language in _CODES:
        return _CODES[language]

    known = ", ".join(sorted(NAMES.values()))
    raise InvalidError(
        f"unknown language {reprlib.repr(given)}; give auto, {known}, or a code such as pt-BR"
    )
