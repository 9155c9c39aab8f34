"""The base of families whose generation speaks one passage, and starts with a prompt.

Pocket TTS and Qwen3-TTS work in this way. The prompt is read in prefill chunks, of which the last
also makes the first frame. After that, each step reads one position and makes one frame.
"""

import unicodedata
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritone_backend.stages import Arrays, Call
from tritone_backend.text.passages import Passage
from tritone_backend.text.words import Word, Words
from tritone_backend.voices.catalog import NO_VOICE

from .family import Family
from .feed import Feed, PositionNames, forgotten_rows, position_inputs, row_inputs
from .protocols import WordStart

_PREFILL = Call("temporal", "step", is_prompt=True)
_PREFILL_AND_FRAME = Call("frame", "step", is_prompt=True)
_FRAME = Call("frame", "step")

# These models do not tell where a word starts. It is estimated at 15 letters a second.
_LETTERS_PER_FRAME = 1.2
_LETTERS_PER_WIDE_CHARACTER = 3


class PromptedGeneration(ABC):
    """A generation that speaks one passage. A subclass says what the model reads and makes."""

    speaks_one_passage = True
    silent_frames = 0
    muted_frames = 0
    joins: tuple[Call, ...] = ()

    def __init__(self, passage: Passage, voice_key: int, feed: Feed, prefill_chunk: int) -> None:
        self.frames: list[NDArray[Any]] = []
        self.starts: deque[WordStart] = deque()
        self.voices: list[int] | None = [voice_key, NO_VOICE]
        self.done = False
        self.overran = False

        self.passage = passage
        self.voice_key = voice_key
        self.feed = feed
        self.frames_made = 0
        self._prefill_chunk = prefill_chunk
        self._words_timed = 0
        self._letters_timed = 0

    @abstractmethod
    def queue_positions(self) -> None:
        """Adds the next positions to the empty feed, if enough of the text has come."""

    @abstractmethod
    def extra_inputs(self, makes_frame: bool) -> dict[str, Any]:
        """Its row of each input other than the positions, for a call that may make a frame."""

    @abstractmethod
    def accept_frame(self, outputs: Arrays, row: int) -> None:
        """Takes its row of the outputs of a call that made a frame."""

    @property
    def continues(self) -> bool:
        return not self.passage.last

    def read(self, words: Words) -> bool:
        read_again = self.passage.read(words)

        nothing_to_say = self.passage.last and not self.passage.words
        if nothing_to_say:
            self.done = True
        if not self.done and not self.feed.pending:
            self.queue_positions()
        return read_again

    def call(self) -> Call | None:
        if self.done or not self.feed.pending:
            return None

        chunk = self.feed.peek(self._prefill_chunk)
        if not chunk.is_last:
            return _PREFILL
        if len(chunk.positions) > 1:
            return _PREFILL_AND_FRAME
        return _FRAME

    def add_frame(self, frame: NDArray[Any]) -> None:
        """Adds a frame for the codec, and estimates the start of each word that is new."""
        self.frames.append(frame)
        self.frames_made += 1

        for word in self.passage.words[self._words_timed :]:
            if word.text and word.spoken:
                start_frame = round(self._letters_timed / _LETTERS_PER_FRAME)
                self.starts.append(WordStart(start_frame, word))
            self._letters_timed += _spoken_letters(word)
        self._words_timed = len(self.passage.words)


class PromptedDriver:
    """The part of a driver that batches prompted generations. A subclass checks and begins them."""

    position_names: PositionNames

    def __init__(self, family: Family) -> None:
        self.language = family.only_language
        self.prefill_chunk = family.prefill_chunk

    def inputs(
        self, call: Call, generations: Sequence[PromptedGeneration], slots: list[int]
    ) -> Arrays:
        feeds = [generation.feed for generation in generations]
        chunks = [feed.send(self.prefill_chunk) for feed in feeds]
        makes_frame = call != _PREFILL
        extras = [generation.extra_inputs(makes_frame) for generation in generations]

        arrays = {"voices": np.array([generation.voices for generation in generations])}
        for name in extras[0]:
            arrays[name] = np.array([extra[name] for extra in extras])
        arrays.update(row_inputs(feeds, chunks, slots))
        arrays.update(position_inputs(self.position_names, chunks))
        return arrays

    def advance(self, generations: Sequence[PromptedGeneration], outputs: Arrays) -> None:
        forgotten = forgotten_rows(outputs, len(generations))
        for row, generation in enumerate(generations):
            made_frame = generation.feed.acknowledge(forgotten[row])
            if made_frame:
                generation.accept_frame(outputs, row)


def _spoken_letters(word: Word) -> int:
    """How long a word and the space after it take to say, counted in letters."""
    letters = 1
    for character in word.said:
        is_wide = unicodedata.east_asian_width(character) == "W"
        letters += _LETTERS_PER_WIDE_CHARACTER if is_wide else 1
    return letters
