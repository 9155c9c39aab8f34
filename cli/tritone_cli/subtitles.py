"""Subtitles for a speech, in SubRip (.srt) or WebVTT (.vtt). They show the words with no markup."""

import html
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tritone import Chunk, Word
from tritone._speech import add_words
from tritone_backend.text.markup import without_brackets, without_decoration
from tritone_backend.text.sentences import ends_clause, ends_sentence, is_initials

from .errors import UsageError

KINDS = ("srt", "vtt")

_LINE_CHARS = 42
_MAX_LINES = 2
_MAX_CUE_S = 7
_LEAST_CUE_S = 1  # A shorter cue stays on for this long, if the next leaves room.
_PAUSE_S = 0.4  # A silence this long ends a cue, as one after a heading or a list's item does.

_LINK_TARGET = re.compile(r"\]\([^)]*\)?")
_TAG = re.compile(r"</?[A-Za-z][^<>]*>")


@dataclass
class _Cue:
    """Some words that are shown together."""

    text: str
    start_s: float
    end_s: float


def kind_of(file_name: str) -> str:
    """Takes a file's name, or just its extension."""
    extension = file_name.rpartition(".")[2].lower()
    if extension not in KINDS:
        raise UsageError("--subtitles must end in .srt or .vtt")
    return extension


class Subtitles:
    """The words of one speech, which it collects as the chunks pass."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._words: list[Word] = []
        self._duration_s = 0.0

    def follow(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            add_words(self._words, chunk)
            self._duration_s += len(chunk.audio) / chunk.sample_rate
            yield chunk

    def render(self) -> str:
        cues = _cues(self._words)
        _lengthen(cues, self._duration_s)
        if self._kind == "srt":
            return "".join(_as_subrip(number, cue) for number, cue in enumerate(cues, start=1))
        return "WEBVTT\n\n" + "".join(map(_as_webvtt, cues))


def _cues(words: list[Word]) -> list[_Cue]:
    cues: list[_Cue] = []
    previous_end_char = 0
    for word in words:
        text = _shown(word.text)
        space = "" if word.start_char == previous_end_char else " "
        previous_end_char = word.end_char
        if not text:
            continue

        end_s = word.start_s + _PAUSE_S if word.end_s is None else word.end_s
        if cues and _has_room(cues[-1], space + text, word.start_s):
            cues[-1].text += space + text
            cues[-1].end_s = end_s
        else:
            cues.append(_Cue(text, word.start_s, end_s))
    return cues


def _shown(written: str) -> str:
    text = without_decoration(_LINK_TARGET.sub("", written))
    return " ".join(without_brackets(_TAG.sub("", text)).split())


def _has_room(cue: _Cue, text: str, start_s: float) -> bool:
    last_word = cue.text.split()[-1]
    if ends_sentence(last_word) and not is_initials(last_word):
        return False
    if ends_clause(last_word) and len(cue.text) > _LINE_CHARS:
        return False
    if start_s - cue.end_s >= _PAUSE_S or start_s - cue.start_s >= _MAX_CUE_S:
        return False
    return len(_lines(cue.text + text)) <= _MAX_LINES


def _lengthen(cues: list[_Cue], duration_s: float) -> None:
    """Gives a short cue time to be read, without letting any run into the next."""
    next_start_s = duration_s
    for cue in reversed(cues):
        wanted_s = max(cue.end_s, cue.start_s + _LEAST_CUE_S)
        cue.end_s = max(min(wanted_s, next_start_s), cue.start_s)
        next_start_s = cue.start_s


def _as_subrip(number: int, cue: _Cue) -> str:
    text = "\n".join(_lines(cue.text)).replace("-->", "→")  # SubRip has no escapes.
    return f"{number}\n{_times(cue, ',')}\n{text}\n\n"


def _as_webvtt(cue: _Cue) -> str:
    text = html.escape("\n".join(_lines(cue.text)), quote=False)
    return f"{_times(cue, '.')}\n{text}\n\n"


def _lines(text: str) -> list[str]:
    return textwrap.wrap(text, _LINE_CHARS, break_on_hyphens=False)


def _times(cue: _Cue, decimal_mark: str) -> str:
    return f"{_timestamp(cue.start_s, decimal_mark)} --> {_timestamp(cue.end_s, decimal_mark)}"


def _timestamp(time_s: float, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(round(1000 * time_s), 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_mark}{milliseconds:03}"
