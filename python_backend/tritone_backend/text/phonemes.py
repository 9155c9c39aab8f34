"""Phonemes from eSpeak, one written word at a time, so that text can stream."""

import re
import threading
import unicodedata
from functools import cache, lru_cache

from piper.phonemize_espeak import EspeakPhonemizer

from .markup import COLOUR_CODE

PUNCTUATION = ",.?!"
"""The closing punctuation that a word's phonemes can carry."""

_TO_NEAREST_PUNCTUATION = str.maketrans(";:—–…。，？！", ",,,,..,?!")
_CLOSING = re.compile(rf"(?P<punctuation>[{PUNCTUATION}])[{PUNCTUATION}\"'”’»)\]*_]*$")
_ESPEAK_PUNCTUATION = re.compile(f"[{PUNCTUATION};:]")

# Alone, "the" and "a" come out stressed. So this word follows each word, and is dropped again.
_CARRIER = "cat"

_espeak_lock = threading.Lock()  # eSpeak keeps its state in globals.


@lru_cache(maxsize=8192)
def phonemize(word: str, voice: str) -> tuple[str, ...]:
    """The phonemes of each spoken word in a written one: several for "48,210", none for "?!"."""
    word = _printable(word)
    closing = _CLOSING.search(word.translate(_TO_NEAREST_PUNCTUATION))
    body = word[: closing.start()] if closing else word
    if not body:
        return ()

    if not closing:
        with_carrier = _spoken_words(f"{body} {_CARRIER}", voice)
        return tuple(with_carrier[:-1])

    spoken = _spoken_words(f"{body}.", voice)
    if spoken:
        spoken[-1] += closing["punctuation"]
    return tuple(spoken)


def _printable(word: str) -> str:
    word = COLOUR_CODE.sub("", word)
    word = unicodedata.normalize("NFC", word)
    return "".join(char for char in word if not unicodedata.category(char).startswith("C"))


def _spoken_words(text: str, voice: str) -> list[str]:
    with _espeak_lock:
        sentences = _espeak().phonemize(voice, text)
    phonemes = " ".join("".join(sentence) for sentence in sentences)
    return _ESPEAK_PUNCTUATION.sub(" ", phonemes).split()


@cache
def _espeak() -> EspeakPhonemizer:
    return EspeakPhonemizer()
