"""The languages that a caller can name."""

import reprlib

from tritone import InvalidError

NAMES = {
    "de": "german",
    "en": "english",
    "es": "spanish",
    "fr": "french",
    "it": "italian",
    "ja": "japanese",
}
NAMES |= {"ko": "korean", "nl": "dutch", "pt": "portuguese", "ru": "russian", "zh": "chinese"}
_CODES = {name: code for code, name in NAMES.items()} | {code: code for code in NAMES}


def language_code(given: str | None) -> str | None:
    """From a name, or a code with any region. None stands for `auto`."""
    name = (given or "auto").lower().replace("_", "-").partition("-")[0]
    if name != "auto" and name not in _CODES:
        known = ", ".join(sorted(NAMES.values()))
        raise InvalidError(
            f"unknown language {reprlib.repr(given)}; give auto, {known}, or a code such as pt-BR"
        )
    return _CODES.get(name)
