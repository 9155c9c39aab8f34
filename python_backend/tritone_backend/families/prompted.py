"""What Pocket TTS and Qwen3-TTS share: a take is one passage, which starts with a prompt of many positions."""

import unicodedata
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from tritone_backend.stages import PREFILL_CHUNK, Arrays, Call
from tritone_backend.text.passages import Passage
from tritone_backend.text.words import Word, Words

from .feed import Feed, forgotten_rows, position_inputs, row_inputs

_PROMPT = Call("temporal", "step", is_prompt=True)
_PROMPTS_END = Call("frame", "step", is_prompt=True)
_FRAME = Call("frame", "step")
_LETTERS_A_FRAME = (
    1.2  # 15 a second. Neither model tells where a word starts, so that is estimated from this
)

Position = tuple[int, NDArray[Any]]
"""What the model reads at one position: an id on the text side, and a frame."""


class PromptedTake(ABC):
    silent_frames = muted_frames = 0
    joins: tuple[Call, ...] = ()

    def __init__(self, passage: Passage, voice: int, feed: Feed[Position]) -> None:
        self.frames: list[NDArray[Any]] = []
        self.starts: deque[tuple[int, Word]] = deque()
        self.voices: list[int] | None = [voice, -1]
        self.done = self.overran = False
        self.passage = passage
        self.feed = feed
        self.made = 0  # frames
        self._timed = self._letters = 0

    @abstractmethod
    def queue(self) -> None:
        """Adds to the feed, if the text allows."""

    @abstractmethod
    def extras(self, drawing: bool) -> dict[str, Any]:
        """Its row of each input beside the positions. `drawing` is whether the call makes a frame."""

    @abstractmethod
    def take_frame(self, outputs: Arrays, row: int) -> None: ...

    @property
    def continues(self) -> bool:
        return not self.passage.last

    def read(self, words: Words) -> bool:
        again = self.passage.read(words)
        self.done |= self.passage.last and not self.passage.words
        if not (self.done or self.feed.pending):
            self.queue()
        return again

    def call(self) -> Call | None:
        if self.done or not self.feed.pending:
            return None
        piece = self.feed.peek(PREFILL_CHUNK)
        if not piece.is_last:
            return _PROMPT
        return _PROMPTS_END if len(piece.positions) > 1 else _FRAME

    def add_frame(self, frame: NDArray[Any]) -> None:
        self.frames.append(frame)
        self.made += 1
        for word in self.passage.words[self._timed :]:
            if word.text and word.spoken:
                self.starts.append((round(self._letters / _LETTERS_A_FRAME), word))
            self._letters += 1 + sum(
                3 if unicodedata.east_asian_width(char) == "W" else 1 for char in word.said
            )
        self._timed = len(self.passage.words)


T = TypeVar("T", bound=PromptedTake)


class PromptedFamily(Generic[T]):
    names: tuple[str, str]  # of the inputs that take a position's two parts

    def inputs(self, call: Call, takes: Sequence[T], slots: list[int]) -> Arrays:
        feeds = [take.feed for take in takes]
        pieces = [feed.send(PREFILL_CHUNK) for feed in feeds]
        extras = [{"voices": take.voices} | take.extras(call != _PROMPT) for take in takes]
        arrays = {name: np.array([row[name] for row in extras]) for name in extras[0]}
        return arrays | row_inputs(feeds, pieces, slots) | position_inputs(self.names, pieces)

    def advance(self, takes: Sequence[T], outputs: Arrays) -> None:
        for row, forgotten in enumerate(forgotten_rows(outputs, len(takes))):
            if takes[row].feed.acknowledge(bool(forgotten)):
                takes[row].take_frame(outputs, row)
