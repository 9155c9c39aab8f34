"""Writes other scripts in Latin letters, for a model that can read no others."""

import re
import unicodedata

# The letters and digits that are past Latin's blocks, with the marks that they carry.
_FOREIGN_LETTER = r"[^\W\x00-\u036f\u1e00-\u1eff\u2070-\u209f]"
_FOREIGN = re.compile(rf"{_FOREIGN_LETTER}(?:{_FOREIGN_LETTER}|[\u0483-\u1dff\u3099\u309a])*")
_GREEK_LETTER = re.compile(r"GREEK (?:SMALL|CAPITAL) LETTER (?P<name>\w+)")
_SYLLABLE_START = re.compile("(?<=[a-z])(?=[A-Z])")


def romanised(text: str) -> str:
    if text.isascii():
        return text
    return " ".join(_FOREIGN.sub(_in_latin_letters, text).split())


def _in_latin_letters(match: re.Match[str]) -> str:
    # The GPU check runs where this package is missing, on text that is ASCII.
    from anyascii import anyascii

    run = match[0]
    if len(run) == 1:
        greek = _GREEK_LETTER.fullmatch(unicodedata.name(run, ""))
        if greek:
            return _spaced(greek["name"].lower().replace("lamda", "lambda"), match)

    # Each Chinese or Korean character comes back as a syllable that has a capital.
    return _spaced(_SYLLABLE_START.sub(" ", anyascii(run)).replace("`", ""), match)


def _spaced(latin: str, match: re.Match[str]) -> str:
    """Keeps it apart from any Latin letters that it touched."""
    before = match.string[: match.start()]
    after = match.string[match.end() :]
    if before[-1:].isalnum():
        latin = f" {latin}"
    if after[:1].isalnum():
        latin = f"{latin} "
    return latin
