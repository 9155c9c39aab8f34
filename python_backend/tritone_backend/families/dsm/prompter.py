"""Holds the built-in voice to its text, phoneme by phoneme.

Each of its codes belongs to one phoneme, so a wrong one can be seen before it is heard. The model
keeps its timing, and a wrong code is replaced by the right phoneme's commonest. The model reads the
corrected frame, and carries on from there. If it dwells on a sound or a pause, it is moved on. If
it starts a word too early, it is held in a pause, or it would say that word again when it was due,
and stay a word ahead of its text.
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
_PAUSE = ","  # A space's commonest code is voiced, as it usually runs one word into the next.
_MAX_HOPS = 15  # on one label of a word. The teacher dwells longer on one in a thousand.
_MAX_HOPS_WHEN_LATE = 2  # on one label. That is brisk speech.
_MAX_FRAMES_EARLY = 1

# The text runs two frames ahead, so a pause goes on for that long after it has been found too long.
_LONGEST_PAUSE_HOPS = 7
_LONGEST_PAUSE_AT_PUNCTUATION_HOPS = 35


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
    longest_pause_hops: int  # after it


class Prompter:
    """Follows one generation through its words, a frame at a time."""

    def __init__(self, codes: PhonemeCodes) -> None:
        self.end_frame = math.inf  # The last word should be over in this one.
        self._codes = codes
        self._words: deque[_Word] = deque()
        self._rest_of_word: deque[str] = deque()
        self._frame = 0
        self._label = _PAUSE  # of the last code that was given out
        self._hops_on_label = 0
        self._pause_hops_left = _LONGEST_PAUSE_AT_PUNCTUATION_HOPS

    @property
    def has_more(self) -> bool:
        return bool(self._rest_of_word or self._words)

    @property
    def has_paused_too_long(self) -> bool:
        """Whether the model has said all its words so far, and is slow to ask for the next."""
        return self._pause_hops_left <= 0 and not self.has_more

    def add_word(self, phonemes: str, frame: int) -> None:
        labels = self._codes.labels(phonemes)
        if not labels:
            return
        if phonemes[-1] in _SILENT_PHONEMES:
            self._words.append(_Word(labels, frame, _LONGEST_PAUSE_AT_PUNCTUATION_HOPS))
        else:
            self._words.append(_Word(labels, frame, _LONGEST_PAUSE_HOPS))

    def correct(self, frame: NDArray[np.int64]) -> NDArray[np.int64]:
        codes = frame.tolist()
        drawn_before = self._label

        for hop, code in enumerate(codes):
            drawn = self._codes.label_of[code]
            is_late = self._is_late()
            if drawn not in (drawn_before, self._label):
                self._move_on(silence=None if is_late else _as_silence(drawn))
            elif self._has_dwelt_too_long(is_late):
                self._move_on(silence=None)

            if drawn != self._label:
                codes[hop] = self._codes.commonest[self._label]
            drawn_before = drawn
            self._hops_on_label += 1
            if _as_silence(self._label):
                self._pause_hops_left -= 1

        self._frame += 1
        return np.array(codes)

    def _has_dwelt_too_long(self, is_late: bool) -> bool:
        if is_late:
            return self._hops_on_label >= _MAX_HOPS_WHEN_LATE
        return self._hops_on_label >= _MAX_HOPS and not _as_silence(self._label)

    def _is_late(self) -> bool:
        if self._words:
            return self._frame > self._words[0].frame
        return bool(self._rest_of_word) and self._frame > self.end_frame

    def _move_on(self, silence: str | None) -> None:
        """Goes to the text's next label. Between words, a silence may come first."""
        self._hops_on_label = 0
        if not self._rest_of_word:
            if silence or not self._next_word_may_start():
                self._label = silence or _PAUSE
                return
            word = self._words.popleft()
            self._rest_of_word.extend(word.labels)
            self._pause_hops_left = word.longest_pause_hops
        self._label = self._rest_of_word.popleft()

    def _next_word_may_start(self) -> bool:
        return bool(self._words) and self._frame >= self._words[0].frame - _MAX_FRAMES_EARLY


def _as_silence(label: str) -> str | None:
    return label if label[0] in _SILENT_PHONEMES else None
