"""Finds where each word ends: at its last sound before the next word starts."""

import numpy as np
from numpy.typing import NDArray

from tritone import wire

from .sink import Event


class WordEnds:
    """One stream's latest sounds, from which its word events get their `end_s`.

    A word is announced as it starts. If it goes on in later audio, `word_end` events move its end.
    """

    def __init__(self, sample_rate: int) -> None:
        self._sample_rate = sample_rate
        self._open_word_end_s: float | None = None  # None until a generation's first word

        self._chunk_start = 0
        self._is_audible = np.zeros(0, bool)  # for each sample of the latest chunk
        self._earlier_sound_end = 0  # the sample after the last sound before that chunk
        self._sound_end = 0  # the same, with that chunk

    def hear(self, is_audible: NDArray[np.bool_], start: int, sound_end: int | None) -> None:
        """Takes the next chunk. `start` and `sound_end` are samples on the stream's clock."""
        self._chunk_start = start
        self._is_audible = is_audible
        self._earlier_sound_end = self._sound_end
        if sound_end is not None:
            self._sound_end = sound_end

    def add_ends(self, words: list[Event]) -> list[Event]:
        """Returns these new words' events with their ends, after any for the word before them."""
        ends_s = [self._sound_end_before(word["start_s"]) for word in words]
        ends_s.append(round(self._sound_end / self._sample_rate, 3))
        open_word_end_s, *new_ends_s = ends_s

        events: list[Event] = []
        if self._open_word_end_s is not None and open_word_end_s > self._open_word_end_s:
            events.append({"type": wire.WORD_END, "end_s": open_word_end_s})
            self._open_word_end_s = open_word_end_s

        for word, end_s in zip(words, new_ends_s, strict=True):
            self._open_word_end_s = max(end_s, word["start_s"])
            events.append({**word, "end_s": self._open_word_end_s})
        return events

    def end_generation(self) -> None:
        """No later sound belongs to the generation's last word."""
        self._open_word_end_s = None

    def _sound_end_before(self, time_s: float) -> float:
        length = max(round(time_s * self._sample_rate) - self._chunk_start, 0)
        if length > len(self._is_audible):  # Stretched audio comes a little after its words.
            return time_s

        sounds = np.flatnonzero(self._is_audible[:length])

        sound_end = self._earlier_sound_end
        if len(sounds):
            sound_end = self._chunk_start + int(sounds[-1]) + 1
        return min(round(sound_end / self._sample_rate, 3), time_s)
