"""Phonemes from eSpeak, one written word at a time, so that text can stream."""

import re
import threading
import unicodedata
from functools import cache, lru_cache

from piper.phonemize_espeak import EspeakPhonemizer

MARKS = ",.?!"
"""The closing punctuation that a word can carry."""

_AS_MARK = str.maketrans(";:—–…。，？！", ",,,,..,?!")
_CLOSING = re.compile(rf"([{MARKS}])[{MARKS}\"'”’»)\]*_]*$")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")  # text piped from a terminal program
# Alone, "the" and "a" come out stressed. This word follows them, and is dropped again.
_CARRIER = "cat"
_lock = threading.Lock()  # eSpeak keeps its state in globals


@cache
def _espeak() -> EspeakPhonemizer:
    return EspeakPhonemizer()


@lru_cache(maxsize=8192)
def phonemize(word: str, voice: str) -> tuple[str, ...]:
    """The spoken words of one written word: several for "48,210", none for "?!"."""
    word = unicodedata.normalize("NFC", _COLOUR_CODE.sub("", word))
    word = "".join(c for c in word if unicodedata.category(c)[0] != "C")
    closing = _CLOSING.search(word.translate(_AS_MARK))
    body = word[: closing.start()] if closing else word
    if not body:
        return ()
    with _lock:
        sentences = _espeak().phonemize(voice, f"{body}." if closing else f"{body} {_CARRIER}")
    spoken = re.sub(rf"[{MARKS};:]", " ", " ".join(map("".join, sentences))).split()
    if not closing:
        del spoken[-1:]
    elif spoken:
        spoken[-1] += closing[1]
    return tuple(spoken)
