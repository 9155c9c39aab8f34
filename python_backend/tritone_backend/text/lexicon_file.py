"""Reads a lexicon: a text file that has a line WRITTEN=SAID for each entry."""

import json
import re
import reprlib
from pathlib import Path

from tritone import InvalidError

from .markup import without_invisibles
from .words import MAX_WORD_CHARS

_MAX_PHRASE_WORDS = 8
PHRASE_LIMITS = f"1 to {_MAX_PHRASE_WORDS} written words of up to {MAX_WORD_CHARS} characters"
MAX_SAID_CHARS = 200
_MAX_FILE_BYTES = 4 * 1024 * 1024

_COMMENT = re.compile(r"#+(\s+[^=\s].*|[^=]*)")  # "#=pound" and "#1=number one" are entries.
_ENTRY = re.compile(r"(?P<written>.+?=*)\s*=(?P<said>[^=]*)")  # ">==at least" is one too.
_LINE_END = re.compile(r"\r\n?|\n")


def is_phrase(written: str) -> bool:
    """Whether it is within the limits on what can be given a pronunciation."""
    words = written.split()
    fits = all(len(word) <= MAX_WORD_CHARS for word in words)
    return fits and 1 <= len(words) <= _MAX_PHRASE_WORDS


def read_lexicon(path: Path) -> dict[str, str]:
    """What to say for each written form. Raises InvalidError, with the number of any bad line."""
    entries: dict[str, str] = {}
    line_numbers: dict[str, int] = {}

    for number, line in enumerate(_LINE_END.split(_read_text(path)), start=1):
        line = without_invisibles(" ".join(line.split())).strip()
        if not line or _COMMENT.fullmatch(line):
            continue

        try:
            written, said = _parse(line)
            if entries.setdefault(written, said) != said:
                raise ValueError(f"line {line_numbers[written]} says {written!r} in another way")
        except ValueError as error:
            raise InvalidError(f"line {number} of the lexicon {path}: {error}") from None
        line_numbers.setdefault(written, number)
    return entries


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise InvalidError(f"the lexicon {path} is over the limit of {_MAX_FILE_BYTES:,} bytes")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InvalidError(f"cannot read the lexicon {path}: {error.strerror}") from None
    except UnicodeError as error:
        raise InvalidError(
            f"the lexicon {path} is not UTF-8 or UTF-16 text: save it as UTF-8 ({error})"
        ) from None


def _parse(line: str) -> tuple[str, str]:
    entry = _ENTRY.fullmatch(line)
    if entry is None:
        raise ValueError(f"write WRITTEN=SAID, or start a comment with #, not {reprlib.repr(line)}")

    written = entry["written"].strip()
    said = entry["said"].strip()
    if not is_phrase(written):
        raise ValueError(f"an entry is for {PHRASE_LIMITS}")
    if len(said) > MAX_SAID_CHARS:
        raise ValueError(f"what is said must be up to {MAX_SAID_CHARS} characters")
    return written, said
