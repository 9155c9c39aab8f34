"""Gives spoken words the punctuation and the pauses that their layout calls for."""

import textwrap
from collections import deque

from . import layout
from .layout import Boundary
from .sentences import is_punctuation, lacks_punctuation
from .words import MAX_WORD_CHARS, Pause, Rate, Turn, Word


class Phrasing:
    """The last stage of one segment's text. What it has finished with is in `ready`.

    A natural pause only ever stands between two spoken words of a segment, so it delays no first
    audio. A `<break/>` takes its place.
    """

    def __init__(self) -> None:
        self.ready: deque[Word | Turn | Pause | Rate] = deque()
        self.last_said = ""  # It is empty before the first word, and after a direction.

        # A word that may yet be given punctuation, and the silent words that have followed it.
        self._held: list[Word] = []
        self._last_offset = 0

        self._may_pause = False
        self._owed_pause_s = 0.0
        self._owes_comma = False

    def add_word(self, word: Word) -> None:
        said = word.said
        if not said:
            (self._held or self.ready).append(word)
        elif is_punctuation(said):
            self._add_punctuation(word)
        else:
            self._add_spoken(word)

    def add_boundary(self, boundary: Boundary) -> None:
        # A cell's comma waits for the next cell, as the last of a row takes a full stop.
        self._owes_comma = boundary is layout.CELL
        if not self._owes_comma:
            self._close_with(boundary.punctuation)
        if self._may_pause:
            self._owed_pause_s = max(self._owed_pause_s, boundary.pause_s)

    def add_aside(self) -> None:
        """Ends the generation, or the model would hold its last words until the block ended."""
        if self.last_said and not lacks_punctuation(self.last_said):
            self._owed_pause_s = max(self._owed_pause_s, layout.ITEM.pause_s)
            self.add_direction(Pause(0, natural=True))

    def add_direction(self, direction: Turn | Pause | Rate) -> None:
        self.release()
        self.ready.append(direction)
        self.last_said = ""
        if isinstance(direction, Pause) and not direction.natural:
            self._may_pause = False
            self._owed_pause_s = 0

    def release(self) -> None:
        for word in self._held:
            self._emit(word)
        self._held = []

    def _add_spoken(self, word: Word) -> None:
        if self._owes_comma:
            self._owes_comma = False
            self._close_with(layout.CELL.punctuation)
        self.release()
        if self._owed_pause_s:
            self.ready.append(Pause(self._owed_pause_s, natural=True))
            self._owed_pause_s = 0

        self._may_pause = True
        self.last_said = word.said
        self._last_offset = word.offset
        if word.open_ended and lacks_punctuation(word.said):
            self._held = [word]
        else:
            self._emit(word)

    def _close_with(self, punctuation: str) -> None:
        if self.last_said and lacks_punctuation(self.last_said):
            self._add_punctuation(Word("", self._last_offset, punctuation, joined=True))

    def _add_punctuation(self, word: Word) -> None:
        """It joins the word before, if that is still held. Otherwise it is a word of its own."""
        if self._held and word.joined:
            before = self._held[0]
            self._held[0] = before.said_as(before.said + word.said)
            word = word.said_as("")
            self.last_said = self._held[0].said
        elif self.last_said:
            self.last_said = self.last_said[-MAX_WORD_CHARS:] + word.said

        self.release()
        self.ready.append(word)

    def _emit(self, word: Word) -> None:
        """A spoken form that is too long for one word is cut at its spaces."""
        if len(word.said) <= MAX_WORD_CHARS:
            self.ready.append(word)
            return

        first, *overflow = textwrap.wrap(word.said, MAX_WORD_CHARS, break_on_hyphens=False) or [""]
        self.ready.append(word.said_as(first))
        if word.phonemes:
            return  # They stand for all of it.
        for said in overflow:
            self.ready.append(Word("", word.offset, said))
