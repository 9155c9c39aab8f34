"""Holds the built-in voice to its text, phoneme by phoneme.

Each of its codes belongs to one phoneme, so a wrong one can be seen before it is heard. The model
keeps its timing, and a wrong code is replaced by the right phoneme's commonest. The model reads the
corrected frame, and carries on from there. If it dwells on a sound once the next word is late, it
is moved on.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

BLANK = "_"
"""A *label* is a phoneme, or a phoneme and this for the passage from it to the next."""

_SILENT_PHONEMES = " ,.?!^$"  # The last two begin and end a sentence.
_BETWEEN_WORDS = " " + BLANK
_MAX_HOPS_WHEN_LATE = 2  # on one label. That is brisk speech.


class PhonemeCodes:
    """Which label each code belongs to."""

    def __init__(self, rows: Sequence[tuple[str, int, int]]) -> None:
        """A row for each label, in the order of the codes: it, its count, and its commonest."""
        self.label_of: list[str] = []
        self.commonest: dict[str, int] = {}
        for label, count, commonest in rows:
            self.label_of += [label] * count
            self.commonest[label] = commonest

    def labels(self, word: str) -> list[str]:
        """Those that must be heard for a word's phonemes."""
        labels = []
        for phoneme in word:
            if phoneme in self.commonest and phoneme not in _SILENT_PHONEMES:
                labels += [phoneme, phoneme + BLANK]
        return labels


class _Word(NamedTuple):
    """A word that the text has reached, and the audio has not."""

    labels: list[str]
    frame: int  # It should begin in this one.


class Prompter:
    """Follows one generation through its words, a frame at a time."""

    def __init__(self, codes: PhonemeCodes) -> None:
        self.end_frame = math.inf  # The last word should be over in this one.
        self._codes = codes
        self._words: deque[_Word] = deque()
        self._rest_of_word: deque[str] = deque()
        self._frame = 0
        self._label = _BETWEEN_WORDS  # of the last code that was given out
        self._hops_on_label = 0

    @property
    def has_more(self) -> bool:
        return bool(self._rest_of_word or self._words)

    def add_word(self, phonemes: str, frame: int) -> None:
        labels = self._codes.labels(phonemes)
        if labels:
            self._words.append(_Word(labels, frame))

    def correct(self, frame: NDArray[np.int64]) -> NDArray[np.int64]:
        codes = frame.tolist()
        drawn_before = self._label

        for hop, code in enumerate(codes):
            drawn = self._codes.label_of[code]
            is_late = self._is_late()
            if drawn not in (drawn_before, self._label):
                self._move_on(silence=None if is_late else _as_silence(drawn))
            elif is_late and self._hops_on_label >= _MAX_HOPS_WHEN_LATE:
                self._move_on(silence=None)

            if drawn != self._label:
                codes[hop] = self._codes.commonest[self._label]
            drawn_before = drawn
            self._hops_on_label += 1

        self._frame += 1
        return np.array(codes)

    def _is_late(self) -> bool:
        if self._words:
            return self._frame > self._words[0].frame
        return bool(self._rest_of_word) and self._frame > self.end_frame

    def _move_on(self, silence: str | None) -> None:
        """Goes to the text's next label. Between words, a silence may come first."""
        self._hops_on_label = 0
        if not self._rest_of_word:
            if silence or not self._words:
                self._label = silence or _BETWEEN_WORDS
                return
            self._rest_of_word.extend(self._words.popleft().labels)
        self._label = self._rest_of_word.popleft()


def _as_silence(label: str) -> str | None:
    return label if label[0] in _SILENT_PHONEMES else None
