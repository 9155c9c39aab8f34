"""Phonemes from eSpeak, one written word at a time, so that text can stream."""

import re
import threading
import unicodedata
from collections import deque
from functools import cache, lru_cache
from typing import NamedTuple

from piper import espeakbridge
from piper.phonemize_espeak import ESPEAK_DATA_DIR

from .context import Role, role
from .markup import COLOUR_CODE
from .scripts import romanised
from .words import Word

PUNCTUATION = ",.?!"
"""The closing punctuation that a word's phonemes can carry."""

_TO_NEAREST_PUNCTUATION = str.maketrans(";:—–…。，？！।॥", ",,,,..,?!..")
_CLOSING = re.compile(rf"(?P<punctuation>[{PUNCTUATION}])[{PUNCTUATION}\"'”’»)\]*_]*$")
_ESPEAK_PUNCTUATION = re.compile(f"[{PUNCTUATION};:]")

_LANGUAGE_SWITCH = re.compile(r"\([^)]+\)")  # eSpeak marks a foreign word so, as in "(fr)".
_HYPHENATED_LETTERS = re.compile(r"[A-Z](-[A-Z])+")
_STARTS_WITH_A_VOWEL = re.compile("[ˈˌ]?[aeiouæɐɑɒɔəɛɜɪʊʌ]")

# eSpeak reads each word between a cue and a carrier, which are dropped again. The cue gives the
# word its role. Without a carrier "the" and "a" come out stressed, and one that starts with a vowel
# gives the "the" of "the end". There are few such frames, so nearly every reading is cached.
_CUES = {Role.VERB: "we", Role.PAST: "had", Role.NOUN: "the"}
_THIRD_PERSON_CUE = "she"
_CARRIER = "cat"
_VOWEL_CARRIER = "apple"
_LETTER_A = "eigh"
_SHIBBOLETH = "go far 2"  # Every voice that we use says this in its own way.

_espeak_lock = threading.Lock()  # eSpeak keeps its state in globals.


class Pronounced(NamedTuple):
    """What one more written word adds to a text's phonemes."""

    revised: str | None  # the last spoken word so far, if it now sounds otherwise
    spoken: tuple[str, ...]


class Pronouncer:
    """Reads one text's words in turn. The last word's sound can change when the next one comes."""

    def __init__(self, voice: str) -> None:
        self._voice = voice
        self._clause: deque[str] = deque(maxlen=3)  # its last words
        self._last_spoken = ""

    def add_word(self, word: Word) -> list[Pronounced]:
        """Adds each part of a word's spoken form, or the phonemes that its writer gave."""
        if word.phonemes.strip():
            return [self.add_phonemes(word.phonemes.strip(), word.said)]

        parts = word.said.split()
        if len(parts) > 1:
            # Several parts come from the normaliser, whose "A" is the letter and not the article.
            parts = [re.sub(r"^A\b", _LETTER_A, part) for part in parts]
        return [self.add(part) for part in parts]

    def add(self, word: str) -> Pronounced:
        word = _printable(word)
        spoken = phonemize(word, self._voice, role(word, self._clause, after=""))
        if not spoken:
            return Pronounced(self._close_clause(word), ())

        revised = self._revise(word, spoken[0]) if self._clause else None
        self._last_spoken = spoken[-1]
        self._clause.append(word)
        if self._last_spoken[-1] in PUNCTUATION:
            self._clause.clear()
        return Pronounced(revised, spoken)

    def add_phonemes(self, phonemes: str, word: str) -> Pronounced:
        """Adds a word whose phonemes are given. Only its closing punctuation is read."""
        spoken = f"{phonemes}{closing_punctuation(word)}".split()
        revised = self._revise(word, spoken[0]) if self._clause else None
        self._clause.clear()
        return Pronounced(revised, tuple(spoken))

    def _close_clause(self, punctuation: str) -> str | None:
        """Punctuation that stands alone closes the word before it. Returns its new sound."""
        clause = list(self._clause)
        self._clause.clear()
        if not clause or not closing_punctuation(punctuation):
            return None

        *before, word = clause
        word += punctuation
        spoken = phonemize(word, self._voice, role(word, before, after=""))
        return spoken[-1] if spoken else None

    def _revise(self, next_word: str, next_spoken: str) -> str | None:
        *before, word = self._clause
        before_vowel = _STARTS_WITH_A_VOWEL.match(next_spoken) is not None
        spoken = phonemize(word, self._voice, role(word, before, next_word), before_vowel)
        if not spoken or spoken[-1] == self._last_spoken:
            return None
        return spoken[-1]


@lru_cache(maxsize=16_384)
def phonemize(
    word: str, voice: str, word_role: Role = Role.UNKNOWN, before_vowel: bool = False
) -> tuple[str, ...]:
    """The phonemes of each spoken word in a written one: several for "48,210", none for "?!"."""
    word = _printable(word)
    closing = _CLOSING.search(word.translate(_TO_NEAREST_PUNCTUATION))
    body = word[: closing.start()] if closing else word
    body = romanised(body)  # eSpeak would announce each character of another script.
    if not body:
        return ()
    if word_role is Role.LETTER or _HYPHENATED_LETTERS.fullmatch(body):
        body = body.replace("A", _LETTER_A).replace("-", " ")

    if not closing:
        carrier = _VOWEL_CARRIER if before_vowel else _CARRIER
        return _in_role(body, f" {carrier}", word_role, voice)[:-1]

    spoken = list(_in_role(body, ".", word_role, voice))
    if spoken:
        spoken[-1] += closing["punctuation"]
    return tuple(spoken)


def closing_punctuation(word: str) -> str:
    """The nearest of `PUNCTUATION` to what closes the word, if anything does."""
    closing = _CLOSING.search(word.translate(_TO_NEAREST_PUNCTUATION))
    return closing["punctuation"] if closing else ""


def _in_role(body: str, ending: str, word_role: Role, voice: str) -> tuple[str, ...]:
    """The spoken words of `body` and its `ending`, as they sound after the role's cue."""
    alone = spoken_words(body + ending, voice)
    if word_role not in _CUES:
        return alone

    is_third_person = word_role is Role.VERB and body.endswith("s")
    cue = _THIRD_PERSON_CUE if is_third_person else _CUES[word_role]
    cued = spoken_words(f"{cue} {body}{ending}", voice)[1:]
    # eSpeak runs some pairs together, such as "had been".
    return cued if len(cued) == len(alone) else alone


def _printable(word: str) -> str:
    word = COLOUR_CODE.sub("", word)
    word = unicodedata.normalize("NFC", word)
    return "".join(char for char in word if not unicodedata.category(char).startswith("C"))


@lru_cache(maxsize=1024)
def spoken_words(text: str, voice: str) -> tuple[str, ...]:
    """The phonemes of each word that eSpeak says for a text, with no punctuation."""
    text = _printable(text)
    with _espeak_lock:
        # Setting a voice reads its files, which takes far longer than a word does. So it is set
        # only if eSpeak is found to have another, as it does after Piper has run in this process.
        if _accent_of(voice) != espeakbridge.get_phonemes(_SHIBBOLETH):
            espeakbridge.set_voice(voice)
        clauses = espeakbridge.get_phonemes(text)

    phonemes = " ".join(clause for clause, _terminator, _ends_sentence in clauses)
    phonemes = unicodedata.normalize("NFD", _LANGUAGE_SWITCH.sub("", phonemes))
    return tuple(_ESPEAK_PUNCTUATION.sub(" ", phonemes).split())


@cache
def _accent_of(voice: str) -> object:
    _start_espeak()
    espeakbridge.set_voice(voice)
    return espeakbridge.get_phonemes(_SHIBBOLETH)


@cache
def _start_espeak() -> None:
    espeakbridge.initialize(str(ESPEAK_DATA_DIR))
